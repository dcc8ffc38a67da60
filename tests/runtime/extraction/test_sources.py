import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.runtime.extraction.sources import flagged, trace
from podbake.runtime.extraction.text_index import TextIndex
from tests.support import CASES
from tests.support.text_model import LINE_HEIGHT, document_of

JUDGMENT = (CASES / "documents" / "ground_truth.txt").read_text(encoding="utf-8")


def source(value, *pages, **keywords):
    schema = {"properties": {"v": keywords}}
    return trace({"v": value}, schema, TextIndex(document_of(*pages)))["/v"]


@pytest.mark.parametrize(
    ("value", "text", "lines"),
    [
        ("Tribunale di Borgofinto", "TRIBUNALE DI BORGOFINTO", (0, 1)),
        ("Niccolo Inventati", "Niccolò Inventati", (2, 3)),
        ("della convenuta risulta già provata", "della convenuta\nrisulta già provata", (4, 6)),
        (123, "123", (1, 2)),
        (1250, "1.250,00", (8, 9)),
        ("1250.00", "1.250,00", (8, 9)),
        ("2031-03-17", "17 marzo 2031", (8, 9)),
        ("EUR", "euro", (7, 8)),
    ],
)
def test_a_value_gets_its_page_and_the_box_of_its_lines(value, text, lines):
    assert source(value, "A cover page", JUDGMENT) == {
        "status": "found",
        "occurrences": 1,
        "page": 1,
        "bbox": [10, lines[0] * LINE_HEIGHT, 590, lines[1] * LINE_HEIGHT],
        "text": text,
    }


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("responsabilità", "la respon-\nsabilità"),
        ("IT60X0542811101000000123456", "IBAN IT60 X054 2811 1010 0000 0123 456"),
        ("00743110157", "P.IVA IT00743110157"),
        ("Acme SRL", "Acme S.r.l."),
        (1250.5, "$1,250.50"),
        (1250000, "1 250 000 lire"),
        (-30, "sconto 30,00-"),
        ("2031-03-17", "17/03/31"),
        ("2031-03-17", "March 17th, 2031"),
        ("2031-03-01", "1° marzo\n2031"),
        ("Απόφαση", "ΑΠΟΦΑΣΗ"),
        ("€", "12 €"),
    ],
)
def test_other_spellings_are_found(value, text):
    assert source(value, text)["status"] == "found"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("Mario Rossi", JUDGMENT),
        ("Borgo", JUDGMENT),
        (250, JUDGMENT),
        ("250", JUDGMENT),
        (125000, JUDGMENT),
        ("12", JUDGMENT),
        ("2031-03-18", JUDGMENT),
        ("12/3", "n. 1/23"),
        ("123", "12 3"),
        ("85", "RSSMRA85T10A562S"),
        (85, "RSSMRA85T10A562S"),
        (17, "17/03/2031"),
        ("USD", JUDGMENT),
    ],
)
def test_a_value_that_the_text_does_not_state_is_flagged(value, text):
    assert source(value, text) == {"status": "not_found"}


def test_a_near_miss_is_flagged_with_what_the_text_says():
    near = source("Niccolò Inventato", JUDGMENT)
    assert (near["status"], near["text"]) == ("approximate", "Niccolò Inventati")
    assert flagged({"/v": near}) == ["/v"]


@pytest.mark.parametrize(
    ("value", "keywords"),
    [(True, {}), ("won", {"enum": ["won", "lost"]}), ("A summary", {"x-derived": True})],
)
def test_the_models_own_judgement_is_not_flagged(value, keywords):
    assert source(value, JUDGMENT, **keywords) == {"status": "derived"}


def test_a_repeated_value_is_placed_in_its_own_row():
    rows = [{"n": 1, "item": "Viti"}, {"n": 1, "item": "Dadi"}, {"n": 1, "item": "Viti"}]
    index = TextIndex(document_of("Pagina 1\nViti 1\nDadi 1\nViti 1"))
    sources = trace({"rows": rows}, {}, index)
    assert [sources[f"/rows/{n}/n"]["bbox"][1] / LINE_HEIGHT for n in range(3)] == [1, 2, 3]


def test_a_page_without_lines_gives_no_box():
    document = document_of("Totale 12")
    document.pages[0].lines.clear()
    found = trace({"a/b": 12}, {}, TextIndex(document))["/a~1b"]
    assert (found["page"], found["bbox"]) == (0, None)


@pytest.mark.parametrize(
    ("name", "good", "misread"),
    [
        ("codice-fiscale", "RSSMRA85T10A562S", "RSSMRA85T1OA5625"),
        ("partita-iva", "00743110157", "0O743110157"),
        ("iban", "IT60X0542811101000000123456", "IT6OX0542811101000000123456"),
    ],
)
def test_check_digits(name, good, misread):
    assert source(good, good, format=name)["valid"] is True
    bad = source(misread, misread, format=name)
    assert (bad["status"], bad["valid"], bad["suggestion"]) == ("found", False, good)
    assert flagged({"/v": bad}) == ["/v"]


def test_a_wrong_digit_gets_no_suggestion():
    bad = source("00743110158", "00743110158", format="partita-iva")
    assert bad["valid"] is False
    assert "suggestion" not in bad


@given(st.lists(st.text("aZè\u0300ß漢½²٣01.,-_ \t€", min_size=1), min_size=1, max_size=4))
def test_any_line_of_a_document_is_found_in_it(lines):
    document = document_of("\n".join(lines))
    index = TextIndex(document)
    for line in document.pages[0].lines:
        if line.text.strip():
            assert index.find(line.text)
