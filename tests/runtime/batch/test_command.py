"""The command on real documents, with tesseract."""

import hashlib
import os
import pty
import re
import shutil
import time
from contextlib import suppress

import pytest
from PIL import Image, ImageDraw

from podbake.runtime.pages.formats import SUFFIXES
from tests.support import CASES, EXPECTED
from tests.support.batch import finish, split_pages, write_corpus, write_scan
from tests.support.scans import photograph, smudged

pytestmark = pytest.mark.slow
PACE = rb"/44 pages, [\d.]+ pages/s, [\d:]+ left"
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def words(text):
    return re.findall(r"\w+", text)


def test_the_shared_documents(batch):
    batch.source = CASES / "documents"
    result = batch.run("--engine", "Tesseract", "--lang", "it")

    stems = {}
    for path in (batch.output / "json/metrics").glob("*.metrics.json"):
        metrics = batch.json(path)
        stems[metrics["source_file"]] = metrics["source_stem"]
    pages, cases = batch.pages(), EXPECTED["documents"]
    refused = {name for name, case in cases.items() if case["outcome"] == "refuse"}
    assert stems.keys() == cases.keys() - refused and len(pages) == len(stems)
    for name, stem in stems.items():
        assert list(map(words, pages[stem])) == list(map(words, cases[name]["pages"])), name
    assert result.returncode == 1
    assert {failure["file"] for failure in batch.summary()["failures"]} == refused
    assert "user_password.pdf: The PDF needs a password" in result.stdout
    assert re.search(r"neither PDF nor image: .*ground_truth\.txt", result.stdout)
    assert batch.query("SELECT max(attempt_count) FROM work_items") == [(1,)]
    blank = batch.metrics("blank_middle")["page_metrics"][1]
    assert (blank["repair_strategy"], blank["overall_dark_ratio"]) == ("skip_empty", 0)
    clean = batch.metrics("clean")["page_metrics"][0]
    assert clean["top_dark_ratio"] > 0.02 and clean["bottom_dark_ratio"] == 0


def test_every_format_that_ocr_reads_is_read_by_its_name_or_its_bytes(batch):
    page = Image.new("RGB", (600, 120), "white")
    ImageDraw.Draw(page).text((30, 35), "court order", fill="black", font_size=40)
    for suffix in set(SUFFIXES) - {".heic", ".heif"}:  # nothing here writes those
        page.save(named := batch.source / f"named_{suffix[1:]}{suffix.upper()}")
        shutil.copy(named, batch.source / f"bare_{suffix[1:]}")

    result = batch.run("--workers", 1)

    assert result.returncode == 0 and "Skipped" not in result.stdout, result
    assert {".pdf", ".pgm", ".pnm", ".avif"} < set(SUFFIXES)
    assert batch.pages() == {path.stem: ["court order"] for path in batch.source.iterdir()}


def test_tables_a_phones_picture_a_page_with_no_text_and_a_doubtful_one(batch):
    for name in ("digital_table.pdf", "invoice_table.pdf", "phone_it.heic", "scan_greek.png"):
        shutil.copy(CASES / "scans" / name, batch.source)
    photograph().save(batch.source / "photo.png")

    result = batch.run("--workers", 1, "--lang", "it+en")

    assert result.returncode == 0, result
    pages, cases = batch.pages(), EXPECTED["scans"]
    rows = [f"| {' | '.join(row)} |" for row in cases["digital_table.pdf"]["cells"]]
    table = "\n".join([rows[0], "| --- | --- | --- | --- |", *rows[1:]])
    above, *_, below = cases["invoice_table.pdf"]["pages"][0].splitlines()
    assert pages["digital_table"] == [table]
    assert pages["invoice_table"] == [f"{above}\n\n{table}\n\n{below}"]
    assert words(pages["phone_it"][0]) == words(cases["phone_it.heic"]["pages"][0])
    assert pages["photo"] == [""]
    assert "1 page with marks or a picture, but no text: photo.png" in result.stdout
    warning = batch.metrics("scan_greek")["warnings"][0]["message"]
    assert f"in the metrics):\n  scan_greek.png: page 1: {warning}" in result.stdout
    assert batch.metrics("digital_table")["page_metrics"][0]["source"] == "text_layer"

    batch.source /= "digital_table.pdf"
    assert "--text-layer was not set" in batch.run("--lang=it+en", "--text-layer=OFF").stderr
    batch.output = batch.output.with_name("by_ocr")
    assert batch.run("--workers", 1, "--text-layer", "off").returncode == 0
    assert batch.metrics("digital_table")["page_metrics"][0]["source"] == "ocr"


def test_outputs_and_sidecars_with_a_bar_on_a_terminal(batch):
    corpus = write_corpus(batch.source, [43, 1])
    batch.env["TERM"] = "xterm"
    screen, terminal = pty.openpty()
    batch.hold_after(6)
    driver = batch.start("--workers", 2, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as stream:
        deadline = time.monotonic() + 600
        while chunk := stream.read(4096):
            assert time.monotonic() < deadline, "waited in vain"
            shown += chunk
            # A pace takes two looks at a run, with pages read between them.
            if re.search(PACE, shown):
                batch.release()
            elif re.search(rb"[1-9]\d*/44 pages", shown):
                batch.hold_after(14)
    result = finish(driver)

    assert result.returncode == 0
    assert result.stdout.startswith("2 of 2 documents done, 44 of 44 pages read")
    assert "━" in shown.decode() and re.search(PACE, shown)
    assert batch.pages() == corpus
    shards = sorted((batch.output / "sidecars/ocr_shards/markdown").iterdir())
    spans = ["00001-00020", "00021-00040", "00041-00043"]
    assert [path.name for path in shards] == [f"doc00__p{span}.md" for span in spans]
    assert split_pages(shards[0].read_text()) == corpus["doc00"][:20]
    last = batch.json("sidecars/ocr_shards/json/metrics/doc00__p00041-00043.metrics.json")
    assert (last["source_start_page"], last["source_end_page"], last["page_count"]) == (41, 43, 3)
    metrics = batch.metrics("doc00")
    assert (metrics["model"], repr(metrics["render_dpi"])) == ("tesseract", "200")
    assert metrics["reassembled_source_ranges"][-1] == {"start_page": 41, "end_page": 43}
    assert [page["page_number"] for page in metrics["page_metrics"]] == list(range(1, 44))
    progress = {"format": 1, "completed_pages": 43, "total_pages": 43, "status": "complete"}
    assert batch.json("json/metrics/doc00.progress.json") == progress | {"model": "tesseract"}
    steady = batch.summary()["steady_state"]
    assert all(TIME.fullmatch(value) for key, value in steady.items() if key.endswith("_at"))
    assert steady["first_batch_to_last_batch_window_sec"] > 0
    runtime = batch.output / "sidecars/ocr_runtime"
    assert batch.json(runtime / "worker_00.runtime.json")["status"] == "stopped"
    assert batch.json(runtime / "gpu_preflight.json")["changed"] is False
    assert TIME.search((runtime / "gpu_telemetry.jsonl").read_text())


def test_the_same_command_again_reads_only_what_is_new_or_changed(batch):
    corpus = write_corpus(batch.source, [22, 1, 1, 1, 1])
    batch.output = batch.source / "out"

    def pages_read_by_a_run():
        result = batch.run("--workers", 1)
        assert result.returncode == 0, result
        assert batch.pages() == corpus
        return batch.summary()["workers"][0]["pages_read"]

    assert pages_read_by_a_run() == 26
    written = (batch.output / "markdown/doc01.md").stat().st_mtime_ns
    assert pages_read_by_a_run() == 0

    write_scan(batch.source / "doc00.pdf", ["stone house"])
    write_scan(batch.source / "a/DOC04.tif", ["court order", "paper money"])
    os.utime(batch.source / "doc01.pdf")
    (batch.source / "doc02.pdf").unlink()
    (batch.output / "markdown/doc03.md").unlink()
    tag = hashlib.sha256(b"a/DOC04.tif").hexdigest()[:8]
    corpus |= {"doc00": ["stone house"], f"DOC04__{tag}": ["court order", "paper money"]}
    assert pages_read_by_a_run() == 3
    assert (batch.output / "markdown/doc01.md").stat().st_mtime_ns == written
    assert not list((batch.output / "sidecars/ocr_shards").rglob("*.*"))

    other_language = batch.run("--lang", "it")
    assert other_language.returncode == 2
    assert "--lang was eng, and is now it" in other_language.stderr


def test_the_input_may_move_but_another_cannot_overwrite_its_outputs(batch, tmp_path):
    corpus = write_corpus(batch.source, [1])
    assert batch.run("--workers", 1).returncode == 0
    batch.source = shutil.copytree(batch.source, tmp_path / "moved")
    assert batch.run().returncode == 0
    assert batch.query("SELECT claims FROM work_items") == [(1,)]

    batch.source = tmp_path / "other"
    write_scan(batch.source / "doc00.pdf", ["north south"])
    result = batch.run()
    assert result.returncode == 2 and "holds the text of another doc00.pdf" in result.stderr
    assert batch.pages() == corpus


def test_an_unread_page_keeps_its_slot_and_odd_names_are_read(batch):
    pages = [smudged(), Image.new("L", (600, 300), 255)]
    ImageDraw.Draw(pages[1]).text((30, 35), "court order", fill=0, font_size=40)
    pages[0].save(batch.source / "blots.tif", save_all=True, append_images=pages[1:])
    write_scan(batch.source / "plain.pdf", ["stone house"])
    for name in (b"citt\xe0.PDF", b"x" * 251 + b".pdf", b"no extension"):
        shutil.copy(batch.source / "plain.pdf", batch.source / os.fsdecode(name))
    (batch.source / "\x1b[2Jlink.pdf").symlink_to("nowhere")

    result = batch.run("--workers", 1)

    assert result.returncode == 1
    assert "blots.tif: page 1: The page has ink, but tesseract found no text" in result.stdout
    assert "\\x1b[2Jlink.pdf: cannot open it" in result.stdout
    stems = ("plain", "citt\ufffd", "x" * 200, "no extension")
    assert batch.pages() == {"blots": ["", "court order"]} | {s: ["stone house"] for s in stems}
    assert [page["page_number"] for page in batch.metrics("blots")["unread_pages"]] == [1]


def test_a_language_that_is_not_installed_fails_no_document(batch):
    corpus = write_corpus(batch.source, [1])
    result = batch.run("--lang", "klingon", "--workers", 2)
    assert result.returncode == 2 and result.stderr.count('no data for "klingon"') == 1, result
    assert batch.run().returncode == 0
    assert batch.pages() == corpus
