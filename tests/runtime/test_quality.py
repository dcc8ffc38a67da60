import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.runtime.quality import count_replacements, find_cutoff, without_garbage
from tests.support import CASES, EXPECTED
from tests.support.engines import TRUTH

OUTPUTS = EXPECTED["model_outputs"]


def case(name):
    return (CASES / OUTPUTS[name]["file"]).read_text(encoding="utf-8")


def kept(text):
    cutoff = find_cutoff(text)
    return text[: cutoff.at] if cutoff else text


def test_a_phrase_that_loops_within_a_line_is_cut_after_its_first_copy():
    assert find_cutoff(case("loop")).reason == "repeated phrase"
    assert kept(case("loop")).strip() == "TRIBUNALE DI BORGOFINTO\nai sensi di legge"


def test_lost_accents_are_counted():
    text = case("replacement_characters")
    assert count_replacements(text) == OUTPUTS["replacement_characters"]["count"]
    assert find_cutoff(text) is None


@pytest.mark.parametrize(
    "text",
    [
        case("honest_repeats"),
        TRUTH,
        "",
        "Indice " + ". " * 150 + "3",
        "Firma " + "_" * 199,
        "| voce |" + " non dovuto |" * 40,
        "<table>" + "<tr><td></td><td>0,00</td></tr>" * 45 + "</table>",
        "Omissis della parte riservata dal giudice\n" * 10,
        "□ " * 15,
        " ".join(f"{n}." for n in range(1, 12)),
        "\n".join(f"{n}. voce" for n in range(1, 40)),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_honest_repeats_are_kept_whole(text):
    assert find_cutoff(text) is None


@pytest.mark.parametrize(
    ("garbage", "left", "reason"),
    [
        ("x" * 5000, "x" * 200, "repeated character"),
        ("riga\n" * 11, "riga\n" * 9 + "riga", "repeated line"),
        (" riga \r\n\r\n" * 11, " riga \r\n\r\n" * 9 + " riga", "repeated line"),
        ("• ■  \ue000 " * 6, "", "run of symbols"),
        (" ".join(f"{n}." for n in range(7, 19)), "", "bare list numbers"),
        ("\n".join(f"{n})" for n in range(1, 13)), "", "bare list numbers"),
        ("<td>0</td>" * 300, "<td>0</td>", "repeated phrase"),
        ("prima riga\nseconda riga\n" * 40, "prima riga\nseconda riga", "repeated phrase"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_each_rule_cuts_where_it_says(garbage, left, reason):
    assert find_cutoff(f"Titolo:\n{garbage}").reason == reason
    assert kept(f"Titolo:\n{garbage}") == f"Titolo:\n{left}"
    recovered = without_garbage(f"Titolo:\n{garbage}\nFine")
    assert recovered.split() == f"Titolo:\n{left}\nFine".split()


def test_the_earliest_cutoff_wins():
    assert kept("Testo " + "• " * 16 + "x" * 300) == "Testo "


@given(start=st.integers(0, len(TRUTH) - 240), length=st.integers(8, 240), lead=st.integers(0, 500))
def test_any_phrase_that_loops_is_caught_and_what_precedes_it_is_kept(start, length, lead):
    unit = TRUTH[start : start + length].replace("\n", " ")
    text = TRUTH[:lead] + unit * (80 + 600 // length)
    assert kept(text).startswith(TRUTH[:lead])
    assert len(kept(text)) <= lead + length
