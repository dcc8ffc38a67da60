"""The image and each venv stay within their budgets, unpacked."""

from collections import Counter

from podbake.checks.report import Finding, Verdict
from podbake.checks.subject import Subject
from podbake.core.text import format_size

_NAMED = 5


def check(subject: Subject) -> Verdict:
    files, findings = subject.files, []
    largest: Counter[str] = Counter()
    for venv in subject.baked:
        owners = subject.venv(venv.name).owners
        sizes: Counter[str] = Counter()
        for path, node in files.below(venv.path):
            sizes[owners[path][0].name if path in owners else "(other files)"] += node.entry.size
        findings += _excess(f"venv {venv.name}", sizes.total(), venv.max_size, sizes)
        largest |= sizes
    by_layer = [layer.stored_size for layer in files.layers]  # a hidden file counts too
    largest["the base"] = sum(
        size for size, origin in zip(by_layer, subject.origins, strict=True) if origin == "base"
    )
    total, budget = sum(by_layer), subject.profile.max_size
    findings += _excess("the image", total, budget, largest)
    return Verdict(
        f"{format_size(total)} unpacked, "
        + (f"of {format_size(budget)}" if budget else "no budget for the whole image"),
        findings,
        "See `podbake why PACKAGE`; then use `exclude` or `prune`, or raise `max-size`.",
    )


def _excess(what: str, size: int, budget: int | None, parts: Counter[str]) -> list[Finding]:
    if budget is None or size <= budget:
        return []
    named = ", ".join(f"{name} {format_size(part)}" for name, part in parts.most_common(_NAMED))
    over = f"{format_size(size - budget)} over its {format_size(budget)}"
    return [Finding(f"{what} is {format_size(size)}, {over}; largest: {named}")]
