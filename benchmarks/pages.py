"""What preparing pages costs and gains: python -m benchmarks.pages [--before COMMAND] [PART...]

clean    CPU for clean, upright scans, against another version of podbake
digital  CPU for born-digital pages, against that version
hard     CPU and character errors for turned, skewed and shaded pages, against OCRmyPDF
length   CPU for each page of a TIFF of 60 blank pages, and of one of 600
"""

import argparse
import io
import resource
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pypdfium2 as pdfium
from PIL import Image

from podbake.cli.console import print_table
from tests.support.engines import character_errors
from tests.support.pod import SERVE, eventually, pod_process, words
from tests.support.scans import pdf, printed, prose, saved, scanned, shaded, turned, written

A4, DPI, ROUNDS = (1654, 2339), 200, 3
# Degrees clockwise, and whether a shadow lies across the page.
POSES = [(90, 0), (180, 0), (-90, 1), (3, 0), (-8, 1), (14, 0), (176, 0), (0, 1)]


def start_pod(stack, command=SERVE):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    env = {"PODBAKE_TESSERACT_INSTANCES": 1, "PODBAKE_RASTER_WORKERS": 1, "PODBAKE_LANG": "en"}
    pod = stack.enter_context(pod_process(folder, env, command))
    eventually(lambda: pod.client.answers("/readyz"), 600)
    read(pod, pdf(written(["Warm"])))
    return pod


def read(pod, document):
    """The text of each page, and the CPU seconds of all the pod's processes for one."""

    def spent():
        leader = psutil.Process(pod.process.pid)
        return sum(sum(each.cpu_times()[:4]) for each in (leader, *leader.children(recursive=True)))

    before, reply = spent(), pod.client.ocr(document).raise_for_status().json()
    return [page["text"] for page in reply["pages"]], (spent() - before) / reply["num_pages"]


def scan_of(pictures):
    return saved(pictures[0], "PDF", save_all=True, append_images=pictures[1:], resolution=DPI)


def a4(lines):
    return printed(lines, A4, at=(160, 200), letters=30)


def in_turn(pod, before, document, document_before=None):
    """The round of the median ratio, as a shared machine's speed drifts."""
    rounds = [
        (read(pod, document)[1], read(before, document_before or document)[1])
        for _ in range(ROUNDS)
    ]
    return sorted(rounds, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]


def row(title, ours, theirs):
    return title, f"{ours:.3f} s", f"{theirs:.3f} s", f"{ours / theirs:.3f}"


def clean(pod, before):
    for count in (40, 10):
        document = scan_of([scanned(a4(prose(count, seed)), seed) for seed in range(2)])
        yield row(f"Clean scan of {count} lines", *in_turn(pod, before, document))


def digital(pod, before):
    def document(pages):
        joined, output = pdfium.PdfDocument.new(), io.BytesIO()
        for seed in range(pages):
            page = pdf(written(prose(45, seed, 90), 60, 780, 11), box="0 0 595 842")
            joined.import_pages(pdfium.PdfDocument(page))
        joined.save(output)
        return output.getvalue()

    yield row("Born-digital page of 45 lines", *in_turn(pod, before, document(20), document(1)))


def ocrmypdf(document):
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "scan.pdf")).write_bytes(document)
        text, before = Path(folder, "text"), resource.getrusage(resource.RUSAGE_CHILDREN)
        options = "-q -j1 -l eng --rotate-pages --deskew --output-type none --sidecar"
        subprocess.run(["ocrmypdf", *options.split(), text, source, "-"], check=True)
        spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
        return text.read_text(encoding="utf-8").split("\f")[: len(POSES)], spent / len(POSES)


def hard(pod, _):
    texts, pictures = [prose(20, seed) for seed in range(len(POSES))], []
    for seed, (angle, shadow) in enumerate(POSES):
        picture = turned(a4(texts[seed]), angle)
        pictures.append(scanned(shaded(picture) if shadow else picture, seed))
    document, truths = scan_of(pictures), [" ".join(lines) for lines in texts]
    (ours, our_cpu), (theirs, their_cpu) = read(pod, document), ocrmypdf(document)
    yield row("Turned, skewed or shaded page", our_cpu, their_cpu)

    def errors(pages):
        shares = map(character_errors, map(words, pages), truths)
        return f"{sum(shares) / len(truths):.2%}"

    yield "Its character errors", errors(ours), errors(theirs), ""


def length(pod, _):
    def tiff(pages):
        blank = Image.new("1", (600, 800), 1)
        more = [blank] * (pages - 1)
        return saved(blank, "TIFF", save_all=True, append_images=more, compression="group4")

    yield row("Page of a TIFF of 600, and of 60", read(pod, tiff(600))[1], read(pod, tiff(60))[1])


def main():
    parts = {part.__name__: part for part in (clean, digital, hard, length)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--before", metavar="COMMAND", help="another version's `podbake`")
    parser.add_argument("parts", nargs="*", metavar="PART")
    given = parser.parse_args()
    chosen = given.parts or (list(parts) if given.before else ["hard", "length"])
    if unknown := set(chosen) - parts.keys():
        parser.error(f"no such part: {unknown.pop()}")
    if {"clean", "digital"} & set(chosen) and not given.before:
        parser.error("clean and digital need --before")
    with ExitStack() as stack:
        pod, before = start_pod(stack), given.before and start_pod(stack, (given.before, "serve"))
        rows = [each for name in chosen for each in parts[name](pod, before)]
    print_table(("What", "podbake", "The other", "Ratio"), rows)


if __name__ == "__main__":
    main()
