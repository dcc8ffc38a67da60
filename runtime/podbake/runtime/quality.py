"""Judging a generative model's text: where it turns to garbage, and how much of it was lost."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

REPLACEMENT = "\ufffd"

_MOST_SAME_CHARACTERS = 200
_MOST_SAME_LINES = 10
_LIST_NUMBERS = 12
_LONGEST_UNIT = 250
_ANCHOR = 24
_STRIDE = 100

_CHARACTER_RUN = re.compile(rf"([^\n])\1{{{_MOST_SAME_CHARACTERS - 1},}}")
# Bullets, geometric shapes and private-use characters.
_SYMBOL = r"[\u2022\u2023\u2043\u2219\u25a0-\u25ff\ue000-\uf8ff\U000f0000-\U0010fffd]"
_SYMBOL_RUN = re.compile(rf"{_SYMBOL}(?:\s{{0,2}}{_SYMBOL}){{15,}}")
_LIST_NUMBER = re.compile(r"(?<!\S)([0-9]{1,3})[.)](?!\S)")
_CELL_BORDER = re.compile(r"[|\t]|<t[dh]\b")


@dataclass(frozen=True, order=True)
class Cutoff:
    at: int  # the text before this offset is worth keeping
    reason: str
    end: int  # where this garbage ends


def find_cutoff(text: str) -> Cutoff | None:
    """The earliest point at which the text turns to garbage; None if it never does."""
    rules = (_same_character, _same_lines, _symbols, _bare_numbers, _looping_phrase)
    return min((cutoff for rule in rules for cutoff in rule(text)), default=None)


def without_garbage(text: str) -> str:
    """For a reply that recovered by itself: each run of garbage goes, and what follows it stays."""
    kept = []
    while cutoff := find_cutoff(text):
        kept.append(text[: cutoff.at])
        text = text[cutoff.end :]
    return "".join([*kept, text])


def count_replacements(text: str) -> int:
    """How many characters a decoder lost."""
    return text.count(REPLACEMENT)


def _same_character(text: str) -> Iterator[Cutoff]:
    if run := _CHARACTER_RUN.search(text):
        yield Cutoff(run.start() + _MOST_SAME_CHARACTERS, "repeated character", run.end())


def _same_lines(text: str) -> Iterator[Cutoff]:
    for _, same in groupby(re.finditer(r"\S(?:[^\n]*\S)?", text), key=lambda line: line[0]):
        if len(copies := list(same)) > _MOST_SAME_LINES:
            yield Cutoff(copies[_MOST_SAME_LINES - 1].end(), "repeated line", copies[-1].end())
            return


def _symbols(text: str) -> Iterator[Cutoff]:
    if run := _SYMBOL_RUN.search(text):
        yield Cutoff(run.start(), "run of symbols", run.end())


def _bare_numbers(text: str) -> Iterator[Cutoff]:
    run: list[re.Match[str]] = []
    for number in _LIST_NUMBER.finditer(text):
        if run and not _follows(run[-1], number):
            if len(run) >= _LIST_NUMBERS:
                break
            run = []
        run.append(number)
    if len(run) >= _LIST_NUMBERS:
        yield Cutoff(run[0].start(), "bare list numbers", run[-1].end())


def _follows(before: re.Match[str], number: re.Match[str]) -> bool:
    gap = number.string[before.end() : number.start()]
    return int(number[1]) == int(before[1]) + 1 and len(gap) <= 4 and gap.isspace()


def _looping_phrase(text: str) -> Iterator[Cutoff]:
    """A loop is far longer than the stride, so some anchor falls in it and recurs a unit later."""
    position = 0
    while position + _ANCHOR < len(text):
        anchor, following = text[position : position + _ANCHOR], position + _STRIDE
        again = position
        while (again := text.find(anchor, again + 1, position + _LONGEST_UNIT + _ANCHOR)) > 0:
            period = again - position
            start, end = _periodic_span(text, position, period)
            if period > 1 and _is_loop(text[start : start + period], end - start):
                # A last copy that lacks only its space is a copy; any other rest begins new text.
                rest = (end - start) % period
                kept = rest if text[start + rest : start + period].isspace() else period
                yield Cutoff(start + kept, "repeated phrase", end - (end - start - kept) % period)
                return
            if end > position + _LONGEST_UNIT:
                following = max(following, end - _ANCHOR)
                break
        position = following


def _periodic_span(text: str, position: int, period: int) -> tuple[int, int]:
    start, end = position, position + period
    while start and text[start - 1] == text[start - 1 + period]:
        start -= 1
    while end < len(text) and text[end] == text[end - period]:
        end += 1
    return start, end


def _is_loop(unit: str, span: int) -> bool:
    copies = span // len(unit)
    # Dot leaders and table cells repeat honestly, though never further than a page allows.
    if _CELL_BORDER.search(unit) or not any(map(str.isalpha, unit)):
        return copies >= 60 and span >= 600
    return copies > _MOST_SAME_LINES + 1 and span >= 300
