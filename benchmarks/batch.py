"""python -m benchmarks.batch; docs/batch.md gives the method."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import pypdfium2 as pdfium
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from podbake.cli.console import print_table
from podbake.runtime.batch.catalog import Catalog, Found
from podbake.runtime.batch.messages import Reading
from podbake.runtime.batch.queue import WorkQueue, open_database
from podbake.runtime.batch.status import status_of, write_summary
from podbake.runtime.results import Page

CORES = 2
DPI = 200
PAGE_CHARACTERS = 1000
# OCRmyPDF's own cost, beside tesseract's, is mostly that of writing PNGs: it depends on the scan.
SCANS = {"grey": "grey, with grain", "colour": "colour, with grain", "smooth": "grey, no grain"}
_WORDS = Path(__file__).parents[1] / "tests/cases/documents/ground_truth.txt"


@dataclass(frozen=True)
class Run:
    seconds: float
    pages: list[str]
    steady_seconds: float | None = None


def _scanned(page: Image.Image, kind: str, chance: random.Random) -> Image.Image:
    """A sensor's grain is up to 8 levels either way in each channel; colour is of cream paper."""
    if kind == "smooth":
        return page
    if kind == "colour":
        cream = Image.new("RGB", page.size, (255, 250, 238))
        page = ImageChops.multiply(page.convert("RGB"), cream)
    noise = Image.frombytes(page.mode, page.size, chance.randbytes(len(page.tobytes())))
    return ImageChops.add(page, noise.point(lambda level: level // 15), offset=-8)


def write_corpus(folder: Path, count: int, kind: str) -> list[str]:
    """One PDF of A4 scans, each askew and blurred, and the same pages as ready bitmaps."""
    chance, words = random.Random(5), _WORDS.read_text(encoding="utf-8").split()
    grain = random.Random(6)
    font, texts, scans = ImageFont.truetype("DejaVuSerif.ttf", 30), [], []
    for _ in range(count):
        prose = " ".join(chance.choices(words, k=PAGE_CHARACTERS))[:PAGE_CHARACTERS]
        texts.append(textwrap.fill(prose.rpartition(" ")[0], 72))
        page = Image.new("L", (1654, 2339), 245)
        ImageDraw.Draw(page).multiline_text((170, 220), texts[-1], 25, font, spacing=24)
        page = page.rotate(chance.uniform(-0.7, 0.7), Image.Resampling.BILINEAR, fillcolor=245)
        scans.append(_scanned(page.filter(ImageFilter.GaussianBlur(0.9)), kind, grain))
    scans[0].save(folder / "scan.pdf", save_all=True, append_images=scans[1:], resolution=DPI)
    document = pdfium.PdfDocument(folder / "scan.pdf")
    for index, page in enumerate(document):
        scan = next(page.get_objects()).get_bitmap().to_pil()
        scan.convert("L").save(folder / f"{index}.tif")  # tesseract is slow to read PGM
    document.close()
    return texts


def _timed(*commands: list[str | Path]) -> float:
    started = time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    for process in [subprocess.Popen(command, **quiet) for command in commands]:
        errors = process.communicate()[1]
        if process.returncode:
            sys.exit(f"{process.args} failed:\n{errors.decode()}")
    return time.monotonic() - started


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def bare_tesseract(corpus: Path, out: Path, count: int) -> Run:
    commands: list[list[str | Path]] = []
    for core in range(CORES):
        share = range(count * core // CORES, count * (core + 1) // CORES)
        (out / f"{core}.list").write_text("".join(f"{corpus}/{index}.tif\n" for index in share))
        read = ["tesseract", out / f"{core}.list", out / str(core), "-l", "ita", "--dpi", str(DPI)]
        commands.append(["env", "OMP_THREAD_LIMIT=1", *read])
    seconds = _timed(*commands)
    texts = [(out / f"{core}.txt").read_text(encoding="utf-8") for core in range(CORES)]
    return Run(seconds, [page for text in texts for page in text.rstrip("\f").split("\f")])


def ocrmypdf(corpus: Path, out: Path, count: int) -> Run:
    options = ["-j", str(CORES), "-l", "ita", "--output-type", "none", "--sidecar", out / "text"]
    seconds = _timed(["ocrmypdf", *options, corpus / "scan.pdf", "-"])
    return Run(seconds, (out / "text").read_text(encoding="utf-8").rstrip("\f").split("\f"))


def podbake(corpus: Path, out: Path, count: int) -> Run:
    batch = [sys.executable, "-m", "podbake.cli", "batch", corpus / "scan.pdf", out]
    seconds = _timed([*batch, "--engine", "tesseract", "--lang", "it"])
    markdown = (out / "markdown/scan.md").read_text(encoding="utf-8")
    summary = json.loads((out / "sidecars/ocr_runtime/runtime_summary.json").read_bytes())
    steady = summary["steady_state"]["first_batch_to_last_batch_window_sec"]
    return Run(seconds, re.split(r"<!-- page:\d+ -->\n<--- Page Split --->", markdown), steady)


def edit_distance(truth: str, text: str) -> int:
    """Levenshtein's, a column at a time in the bits of an integer (Myers, 1999)."""
    places: dict[str, int] = {}
    for place, letter in enumerate(truth):
        places[letter] = places.get(letter, 0) | 1 << place
    ones, top = (1 << len(truth)) - 1, 1 << len(truth) - 1
    rising, falling, distance = ones, 0, len(truth)
    for letter in text:
        equal = places.get(letter, 0)
        same = (((equal & rising) + rising) ^ rising) | equal | falling
        up, down = falling | ~(same | rising), rising & same
        distance += bool(up & top) - bool(down & top)
        up, down = up << 1 | 1, down << 1
        rising, falling = (down | ~(same | up)) & ones, up & same & ones
    return distance


def speed(kind: str, count: int, rounds: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    contenders: dict[str, Callable[[Path, Path, int], Run]] = {
        "podbake batch": podbake,
        "bare tesseract": bare_tesseract,
        "OCRmyPDF": ocrmypdf,
    }
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    cpu: dict[str, list[float]] = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as folder:
        truth = [" ".join(text.split()) for text in write_corpus(Path(folder), count, kind)]
        # The close pair take turns, so that a busy spell slows both; OCRmyPDF is slow and far off.
        for name in ["podbake batch", "bare tesseract"] * rounds + ["OCRmyPDF"]:
            out, before = Path(tempfile.mkdtemp(dir=folder)), _children_cpu()
            runs[name].append(contenders[name](Path(folder), out, count))
            cpu[name].append(_children_cpu() - before)
    seconds = {name: statistics.median(run.seconds for run in runs[name]) for name in runs}
    errors = {
        name: sum(
            edit_distance(wanted, " ".join(page.split()))
            for wanted, page in zip(truth, runs[name][0].pages, strict=True)
        )
        for name in runs
    }
    print(f"{SCANS[kind]}: {count} pages, {sum(map(len, truth))} characters; median of {rounds}")
    rows = [
        [
            *(name, f"{seconds[name]:.1f}", f"{statistics.median(cpu[name]):.1f}"),
            *(f"{count / seconds[name]:.2f}", str(errors[name])),
        ]
        for name in runs
    ]
    print_table(["", "seconds", "CPU s", "pages/s", "character errors"], rows, right=4)
    steady = statistics.median(run.steady_seconds or 0 for run in runs["podbake batch"])
    ratio, share = (
        seconds["OCRmyPDF"] / seconds["podbake batch"],
        seconds["bare tesseract"] / steady,
    )
    print(f"{ratio:.2f} x OCRmyPDF's pages a second")
    print(f"steady state {count / steady:.2f} pages/s, {share:.0%} of bare tesseract's")


def _through_the_queue(items: int) -> tuple[float, float]:
    """CPU microseconds an item, and peak MB, for all that the driver asks of its database."""
    page = Page(index=0, text=_WORDS.read_text(encoding="utf-8"), width=1654, height=2339)
    reading = Reading(index=0, engine="tesseract", outcome="text", page=page)
    with tempfile.TemporaryDirectory() as folder, open_database(Path(folder, "queue")) as db:
        started = time.process_time()
        queue = WorkQueue(db)
        catalog = Catalog(db, queue, b"/in")
        for number in range(items):
            catalog.admit(Found(b"%d.pdf" % number), "0" * 64, 1, None)
        while lease := queue.claim("main", "worker_00"):
            queue.beat("worker_00")
            queue.record(lease, reading)
            queue.finish(lease)
            for source in catalog.settled(32):
                assert catalog.verdicts(source)[0].text and catalog.extraction(source)
                catalog.published(source, None, 0)
        status = status_of(db, running=False)
        assert status.documents["done"] == items
        write_summary(Path(folder, "summary.json"), db, status, [], {})
        cost = (time.process_time() - started) / items * 1e6
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return cost, int(peak[1]) * 1024 / 1e6


def queue() -> None:
    rows = []
    for items in (1_000, 10_000, 100_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            cost, peak = fresh.submit(_through_the_queue, items).result()
        rows.append([f"{items:,}", f"{cost:.0f}", f"{peak:.1f}"])
    print_table(["items", "CPU µs an item", "peak MB"], rows, right=3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batch", description=__doc__)
    parser.add_argument("--only", choices=[*SCANS, "queue"])
    parser.add_argument("--pages", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for kind in SCANS:
        if arguments.only in (None, kind):
            speed(kind, arguments.pages, arguments.rounds)
            print()
    if arguments.only in (None, "queue"):
        queue()


if __name__ == "__main__":
    main()
