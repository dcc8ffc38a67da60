"""Finding a value in a document's OCR text."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate

from podbake.runtime.extraction.readings import Span, dates_in, number_readings, numbers_in
from podbake.runtime.results import Box, Document

# A number is one word with its separators, so that 250 is not found in 1.250,00.
_WORD = re.compile(r"\d+(?:[.,]\d+)*|(?:[^\W\d_][\u0300-\u036f]*)+")
_RUN = re.compile(r"[^\W_]+")
_DIGITS = re.compile(r"\d+")
_CURRENCIES = {"EUR": r"€|\beuros?\b", "USD": r"\$|\bdollar[is]?\b", "GBP": r"£|\bsterline\b"}
_SIMILAR = 0.85
_SHORTEST_SIMILAR = 8
_LONGEST_SIMILAR = 4000


@dataclass(frozen=True)
class Place:
    page: int
    bbox: Box | None  # None if the engine gave no lines
    text: str


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return "".join(
        c for c in unicodedata.normalize("NFKD", word) if c.isalnum() or c in ".,"
    ).casefold()


def _words(text: str) -> list[str]:
    return [_fold(word) for word in _WORD.findall(text)]


class TextIndex:
    """Case, accents, punctuation and line breaks do not matter; letters and digits do."""

    def __init__(self, document: Document) -> None:
        self._lines: list[Place] = []
        for page in document.pages:
            self._lines += [Place(page.index, line.bbox, line.text) for line in page.lines] or [
                Place(page.index, None, page.text)
            ]
        self._text = "\n".join(line.text for line in self._lines)
        self._line_starts = [0, *accumulate(len(line.text) + 1 for line in self._lines)]
        matches = list(_WORD.finditer(self._text))
        self._spans = [match.span() for match in matches]
        self._words = [_fold(match[0]) for match in matches]
        self._joined = "".join(self._words)
        offsets = accumulate(map(len, self._words), initial=0)
        self._word_at = {offset: number for number, offset in enumerate(offsets)}

    @cached_property
    def _dates(self) -> dict[str, list[Span]]:
        return dates_in(self._text)

    @cached_property
    def _numbers(self) -> dict[Decimal, list[Span]]:
        dated = {at for spans in self._dates.values() for span in spans for at in range(*span)}
        return {
            number: [
                (start, end)
                for start, end in spans
                # A date states its year, but its day is no quantity.
                if self._stands_alone(start, end) and (start not in dated or end - start == 4)
            ]
            for number, spans in numbers_in(self._text).items()
        }

    @cached_property
    def _occurrences(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for number, word in enumerate(self._words):
            found[word].append(number)
        return dict(found)

    def find(self, value: object) -> list[Span]:
        """Every place where the text states this value."""
        if isinstance(value, bool):
            return []
        if isinstance(value, int | float):
            return self._numbers.get(abs(Decimal(str(value))), [])
        text = str(value).strip()
        spans = self._dates.get(text) or self._spelled(text)
        if not spans and text in _CURRENCIES:
            spans = [m.span() for m in re.finditer(_CURRENCIES[text], self._text, re.IGNORECASE)]
        if not spans and re.search(r"[.,]", text):  # an amount, not a code with leading zeros
            readings = number_readings(text.lstrip("-"))
            spans = sorted(span for number in readings for span in self._numbers.get(number, []))
        return spans

    def _spelled(self, text: str) -> list[Span]:
        wanted = "".join(_words(text))
        if not wanted:
            return [match.span() for match in re.finditer(re.escape(text), self._text)]
        spans = []
        offset = self._joined.find(wanted)
        while offset >= 0:
            first, after = self._word_at.get(offset), self._word_at.get(offset + len(wanted))
            if first is not None and after is not None:
                start, end = self._spans[first][0], self._spans[after - 1][1]
                if self._stands_alone(start, end) and _same_numbers(text, self._text[start:end]):
                    spans.append((start, end))
            offset = self._joined.find(wanted, offset + 1)
        return spans

    def _stands_alone(self, start: int, end: int) -> bool:
        """Not a piece of a longer code, though IT01234567890 does state the number after IT."""
        before = _RUN.match(self._text[max(start - 40, 0) : start][::-1])
        after = _RUN.match(self._text, end, end + 40)
        if not (before or after):
            return True
        run = self._text[start - (before.end() if before else 0) : after.end() if after else end]
        return len(re.findall(r"\d+(?:[.,]\d+)*", run)) < 3

    def find_similar(self, value: object) -> Span | None:
        """The passage that differs from this text by a few characters, if there is one."""
        words = _words(value) if isinstance(value, str) else []
        wanted = "".join(words)
        if not _SHORTEST_SIMILAR <= len(wanted) <= _LONGEST_SIMILAR:
            return None
        # Each word that the two share votes for where the passage would start.
        votes = Counter(
            max(number - position, 0)
            for position, word in enumerate(words)
            if len(numbers := self._occurrences.get(word, [])) <= 200
            for number in numbers
        )
        best, best_ratio = None, _SIMILAR
        matcher = SequenceMatcher(b=wanted, autojunk=len(wanted) > 600)
        for first, _ in votes.most_common(5):
            for count in {max(len(words) + slack, 1) for slack in (-1, 0, 1)}:
                after = min(first + count, len(self._words))
                matcher.set_seq1("".join(self._words[first:after]))
                if matcher.quick_ratio() > best_ratio and (ratio := matcher.ratio()) > best_ratio:
                    best, best_ratio = (self._spans[first][0], self._spans[after - 1][1]), ratio
        return best

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def place(self, span: Span) -> Place:
        """The page on which the span starts, and the box of its lines there."""
        lines = self._lines[self.line_of(span[0]) : self.line_of(span[1] - 1) + 1]
        page = lines[0].page
        boxes = [line.bbox for line in lines if line.page == page and line.bbox]
        bbox = None
        if boxes:
            left, top, right, bottom = zip(*boxes, strict=True)
            bbox = (min(left), min(top), max(right), max(bottom))
        return Place(page, bbox, self._text[span[0] : span[1]])


def _same_numbers(value: str, passage: str) -> bool:
    """12/3 is not 1/23. Spaces alone do not tell codes apart: an IBAN is printed in fours."""
    if _DIGITS.findall(value) == _DIGITS.findall(passage):
        return True
    ours, theirs = (_DIGITS.findall(re.sub(r"\s", "", text)) for text in (value, passage))
    is_code = sum(map(len, ours)) >= 7
    return is_code and ours == theirs
