"""The results as Markdown tables, each target judged."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from podbake.core.text import format_size

Result = dict[str, Any]
BUILDERS = {"plain": "Plain Dockerfile", "tuned": "Tuned Dockerfile", "podbake": "podbake"}
EXTRAS = ("vllm-ocr", "scale", "torch")
MEMORY_LIMIT = 400_000_000


def seconds(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} s"


@dataclass(frozen=True)
class Row:
    title: str
    value: Callable[[Result], float]  # of one builder's results; less is better
    show: Callable[[float], str]
    target: str = ""
    met: Callable[[float, float], bool] | None = None  # given podbake's value and the tuned one's

    def values(self, compared: Result) -> dict[str, float]:
        found = {}
        for builder in BUILDERS:
            try:
                found[builder] = self.value(compared[builder])
            except KeyError:  # not run, or not this builder's to measure
                continue
        return found


def _times(factor: float) -> tuple[str, Callable[[float, float], bool]]:
    return f"{factor}× less", lambda ours, tuned: ours * factor <= tuned


def _bump_cpu(result: Result) -> float:
    return statistics.median(bump["cpu"] for bump in result["bumps"])


CLEAN = Row("Clean build and push, CPU", lambda r: r["clean"]["cpu"], seconds, *_times(3))
BUMP = Row("One small pin bumped, build and push, CPU", _bump_cpu, seconds, *_times(25))
PUSHED = Row(
    "Pushed after a bump, median over all pins",
    lambda r: r["median_pushed"],
    format_size,
    *_times(10),
)
PULLED = Row(
    "Pulled by Docker after a bump, median over all pins",
    lambda r: r["median_pulled"],
    format_size,
    *_times(1.5),
)
ABOVE_BASE = Row(
    "Image above the base, same files",
    lambda r: r["above_base"],
    format_size,
    "at most 0.9 of it",
    lambda ours, tuned: ours <= 0.9 * tuned,
)
UNCHANGED = Row(
    "Nothing changed, podbake's checks included, wall",
    lambda r: r["unchanged"]["wall"],
    seconds,
    "faster",
    lambda ours, tuned: ours < tuned,
)
ROWS = (
    CLEAN,
    Row("Clean build and push, wall", lambda r: r["clean"]["wall"], seconds),
    Row(
        "Clean build and push, cores busy",
        lambda r: r["clean"]["cpu"] / r["clean"]["wall"],
        "{:.2f}".format,
    ),
    BUMP,
    PUSHED,
    PULLED,
    Row(
        "Pushed after a change to the runtime's code",
        lambda r: r["runtime_change"]["pushed"],
        format_size,
        "under 1 MB",
        lambda ours, _: ours < 1_000_000,
    ),
    ABOVE_BASE,
    Row("Image above the base, pruned", lambda r: r["pruned_above_base"], format_size),
    UNCHANGED,
    Row("The checks of a new image, CPU", lambda r: r["first_checks"]["cpu"], seconds),
    Row("One small pin bumped, with the checks, CPU", lambda r: r["checked_bump"]["cpu"], seconds),
)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: range) -> str:
    rule = ["--:" if column in numbers else "---" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def _line(row: Row, values: dict[str, float]) -> list[str]:
    cells = [row.show(values[builder]) if builder in values else "" for builder in BUILDERS]
    ratio = verdict = ""
    if "tuned" in values and "cores" not in row.title:
        ours, tuned = values["podbake"], values["tuned"]
        ratio = f"{tuned / ours:.{1 if tuned >= 10 * ours else 2}f}×"
        verdict = _verdict(row.target, row.met(ours, tuned)) if row.met else ""
    return [row.title, *cells, ratio, verdict]


def _comparison(results: Result) -> str:
    compared = results["compare"]
    lines = [_line(row, values) for row in ROWS if (values := row.values(compared))]
    builds = [compared["podbake"]["clean"], *results.get("vllm-ocr", {}).values()]
    peak = max(build["peak_memory"] for build in builds)
    title = "Peak memory of a process" + ", `vllm-ocr` too" * ("vllm-ocr" in results)
    verdict = _verdict(f"under {MEMORY_LIMIT // 10**6} MB", peak < MEMORY_LIMIT)
    lines.append([title, "", "", format_size(peak), "", verdict])
    return _table(["", *BUILDERS.values(), "Tuned ÷ podbake", "Platform"], lines, range(1, 5))


def _real_bumps(compared: Result) -> str:
    def moved(bump: Result) -> Iterable[str]:
        for key in ("pushed", "pulled"):
            yield format_size(bump[key]) if key in bump else ""
            yield format_size(bump["expected"][key])

    rows = [
        [bump["package"], label, seconds(bump["cpu"]), *moved(bump)]
        for builder, label in BUILDERS.items()
        for bump in compared.get(builder, {}).get("bumps", ())
    ]
    header = ["Bumped", "Builder", "CPU", "Pushed", "Computed", "Pulled", "Computed"]
    return _table(header, sorted(rows, key=lambda row: row[0]), range(2, 7))


def _extras(results: Result) -> str:
    rows = [
        [name, str(build["wheels"]), str(build["layers"])]
        + [seconds(build[key]) for key in ("cpu", "wall")]
        + [format_size(build[key]) for key in ("peak_memory", "above_base", "installed")]
        for part in EXTRAS
        for name, build in results.get(part, {}).items()
    ]
    header = ["Clean build and push", "Wheels", "Layers", "CPU", "Wall", "Peak memory"]
    return _table([*header, "Above the base", "Venvs, unpacked"], rows, range(1, 8))


def tables(results: Result) -> str:
    parts = []
    if "compare" in results:
        parts += [_comparison(results), _real_bumps(results["compare"])]
    if results.keys() & EXTRAS:
        parts.append(_extras(results))
    return "\n\n".join(parts) + "\n"
