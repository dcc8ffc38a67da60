import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.cli.batch_report import watching
from podbake.runtime.batch.inputs import find_files
from podbake.runtime.batch.messages import Reading, ReadSettings, Verdict, to_reading
from podbake.runtime.batch.metrics import document_metrics
from podbake.runtime.batch.outputs import describe_pages
from podbake.runtime.batch.status import Pace
from podbake.runtime.markdown import SPLIT, join_pages
from podbake.runtime.outcomes import PageOutcome
from podbake.runtime.results import Note, Page, Table
from tests.support import CASES
from tests.support.batch import split_pages

LOOP = "Sentenza." + " ai sensi di legge" * 60


@pytest.mark.parametrize(
    ("pages", "markdown"),
    [
        (["one\n\n"], "one\n"),
        (["one", "two"], "one\n<!-- page:2 -->\n<--- Page Split --->\ntwo\n"),
        (["", "two"], "<!-- page:2 -->\n<--- Page Split --->\ntwo\n"),
        (
            ["one", "", ""],
            "one\n<!-- page:2 -->\n<--- Page Split --->\n\n<!-- page:3 -->\n<--- Page Split --->\n",
        ),
    ],
)
def test_markdown_as_glossapi_writes_it(pages, markdown):
    assert join_pages(pages) == markdown


@given(st.lists(st.lists(st.sampled_from([SPLIT, "<!-- page:2 -->", "\n", "è", "<"])), min_size=1))
def test_no_page_can_forge_a_marker(pieces):
    pages = ["".join(page) for page in pieces]
    found = split_pages(join_pages(pages))
    assert [page.replace("\\", "") for page in found] == [page.strip() for page in pages]


def test_pages_are_named_in_runs():
    assert describe_pages([0, 1, 2, 6, 8, 9]) == "pages 1-3, 7, 9-10"
    assert describe_pages([4]) == "page 5"


def read(index, text, blank=False, **meta):
    unread = None if text or blank else "no text"
    page = Page(index=index, text=text, width=1, height=1, meta=meta | {"engine_empty": not text})
    return to_reading(PageOutcome(page=page, blank=blank, unread=unread), "test")


def test_what_a_repair_does_to_a_page_and_its_metrics():
    verdicts = [
        Verdict(read(0, "Art. 12 \ue000")),
        Verdict(read(1, "", blank=True)),
        Verdict(read(2, LOOP), read(2, "mended")),
        Verdict(read(3, LOOP), read(3, LOOP)),
        Verdict(read(4, LOOP), read(4, "")),
        Verdict(read(5, "", repeat_detected=True), read(5, "mended")),
        Verdict(read(6, "")),
    ]
    texts = [verdict.text for verdict in verdicts]
    assert texts[1:] == ["", "mended", "", "Sentenza. ai sensi di legge", "mended", ""]

    metrics = document_metrics("a.pdf", "a", verdicts, ReadSettings())
    assert metrics["repair_summary"] == {
        "repair_mode": "auto",
        "pages_flagged": 5,
        "pages_repaired": 2,
        "plain_repairs": 2,
        "tiled_repairs": 0,
        "pages_dropped_after_repeat_cutoff": 1,
        "empty_pages_skipped": 1,
        "pages_with_early_stop": 4,
    }
    assert metrics["unread_pages"] == [{"page_number": 7, "why": "no text"}]
    pages = metrics["page_metrics"]
    assert pages[0]["first_pass_quality_score"] == pytest.approx(3 + 0.9 + 0.1 - 20)
    assert [page["repair_strategy"] for page in pages[:3]] == ["none", "skip_empty", "plain"]
    assert (pages[3]["raw_chars"], pages[3]["final_chars"]) == (len(LOOP), 0)
    assert [page["page_number"] for page in pages if "drop_reason" in page] == [4]


def test_notes_reach_the_metrics_and_so_do_the_warnings_of_an_older_queue():
    page = {"index": 0, "text": "uno", "width": 1, "height": 1, "meta": {"warnings": ["Cut off."]}}
    stored = Reading.model_validate({"index": 0, "engine": "e", "outcome": "text", "page": page})
    turned = read(1, "due")
    turned.page.notes.append(Note(code="turned", value=90))

    metrics = document_metrics("a.pdf", "a", [Verdict(stored), Verdict(turned)], ReadSettings())

    assert [each["warnings"] for each in metrics["page_metrics"]] == [["Cut off."], []]
    assert [(n["code"], n["value"]) for n in metrics["page_metrics"][1]["notes"]] == [
        ("turned", 90)
    ]


def test_honest_repeats_are_not_sent_to_repair():
    text = (CASES / "model_outputs/honest_repeats.txt").read_text(encoding="utf-8")
    assert read(0, text).cutoff is None


@pytest.mark.parametrize(
    ("facts", "cut"),
    [
        ({"source": "ocr"}, True),
        ({"source": "text_layer"}, False),
        ({"tables": [Table(bbox=(0, 0, 1, 1), html="<tr><td>nil<td>0" * 12)]}, False),
    ],
)
def test_a_files_own_text_and_a_whole_table_may_repeat_themselves(facts, cut):
    page = Page(index=0, text="nil\t0\n" * 12, width=1, height=1, **facts)
    assert (to_reading(PageOutcome(page=page), "test").cutoff is not None) == cut


def test_lost_characters_are_a_warning():
    page = Page(index=0, text="citt\ufffd e universit\ufffd", width=1, height=1)
    verdict = Verdict(to_reading(PageOutcome(page=page), "test"), None)
    assert verdict.warnings == ["U+FFFD stands for 2 characters that could not be read."]


def test_a_log_gets_plain_dated_lines_and_few_of_them(capsys):
    with watching() as watcher:
        for done, per_second in ((0, None), (40, 2), (42, 2)):
            watcher.pace(Pace("reading", done, 7400, per_second, counting=False))
    line = r"[\d-]{10} [\d:]{8} reading: 40/7400 pages, 2\.00 pages/s, 1:01:20 left\n"
    assert re.fullmatch(line, capsys.readouterr().err)


def test_finding_documents(tmp_path):
    for name in ("b/a.PDF", "z.tif", ".git/x.pdf", "._z.tif", "out/markdown/x.pdf", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "scan.dat").write_bytes(b"\r\n%PDF-1.7")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.pdf")

    found = list(find_files(tmp_path, [tmp_path / "out/markdown"]))

    assert [each.name for each in found if each.is_document] == [b"scan.dat", b"z.tif", b"b/a.PDF"]
    assert [each.name for each in found if not each.is_document] == [b"notes.txt", b"pipe.pdf"]
