"""One look at a page: where its ink is, which of it is print, and whether there is any."""

from dataclasses import dataclass
from functools import cached_property

from PIL import Image

from podbake.runtime.pages._blots import (
    Blot,
    Phrase,
    Rect,
    around,
    chains,
    darker_than,
    find_blots,
    find_phrases,
    letter_height,
    widened,
    within,
)
from podbake.runtime.pages._layout import Content
from podbake.runtime.pages._light import Paper, level_at, sampled

# Grey levels below the paper.
_PLAIN_INK, _PALE_INK, _FAINT_INK = 90, 45, 14
_FAINT_PAGE = 75
_MOST_STRAYS = 800
_MARGIN = 0.13  # of the shorter side; holes are punched within it


@dataclass(frozen=True)
class Survey:
    grey: Image.Image  # evened, if any print was in shade
    even: Image.Image  # evened, if anything was
    ink: Image.Image
    blots: list[Blot]
    phrases: list[Phrase]
    paper: Paper
    white: int  # in `even`
    darkest: int  # of the print there

    @cached_property
    def letter(self) -> float:
        return letter_height(self.phrases)

    @cached_property
    def pale(self) -> Image.Image:
        """A mask of all ink, down to the palest."""
        return darker_than(self.even, self.white - _PALE_INK)

    @property
    def faint(self) -> bool:
        return 0 < self.white - self.darkest < _FAINT_PAGE


def survey(grey: Image.Image) -> Survey:
    paper = Paper(grey)
    even = paper.evened() if paper.uneven else grey
    levels = sampled(even).histogram()
    white = level_at(levels, 0.6)
    grain = white - level_at(levels, 0.3)
    least = min(max(_FAINT_INK, 5 * grain), _PLAIN_INK)
    marked = levels[: max(0, white - least)]
    depth = white - level_at(marked, 0.1) if any(marked) else 0
    # A black edge or hole sets the depth; fainter print is sought if nothing else was found.
    for contrast in (min(max(least, 0.45 * depth), _PLAIN_INK), least + 6):
        ink = darker_than(even, white - contrast)
        blots = find_blots(ink)
        if (phrases := find_phrases(blots)) or len(blots) > 30:
            break
    darkest = 0
    if phrases and contrast < _FAINT_PAGE:
        longest = max(phrases, key=len)
        darkest = level_at(even.crop(around(longest)).histogram(), 0.03)
    if paper.uneven and any(paper.shades(around(each)) for each in phrases):
        grey = even
    return Survey(grey, even, ink, blots, phrases, paper, white, darkest)


def pale_phrases(seen: Survey) -> list[Phrase]:
    """Print so much paler than the rest of the page that an engine may take it for paper."""
    pale = seen.pale.copy()
    for phrase in seen.phrases:
        pale.paste(0, widened(around(phrase), round(seen.letter / 2)))
    return [phrase for phrase in find_phrases(find_blots(pale)) if len(phrase) > 4]


def stray_letters(seen: Survey) -> list[Rect]:
    """Marks like letters that are in no phrase: short words, and print that slants or runs up."""
    placed = {blot for phrase in seen.phrases for blot in phrase}
    largest = 4 * seen.letter or max(seen.ink.size) / 10
    loose = [
        blot
        for blot in seen.blots
        if blot not in placed and _is_stroke(blot) and max(blot.width, blot.height) <= largest
    ]
    if not seen.phrases:  # where a lone mark is read, and a hole would be a nought
        loose = [blot for blot in loose if not _is_of_the_sheet(blot, seen.ink.size)]
    return [blot.box for blot in loose[:_MOST_STRAYS] if _on_plain_paper(seen, blot)]


def content_of(seen: Survey) -> Content:
    if any(len(phrase) >= 12 for phrase in seen.phrases):
        return "print"
    placed = {blot for phrase in seen.phrases for blot in phrase}
    marks = [b for b in seen.blots if b in placed or not _is_of_the_sheet(b, seen.ink.size)]
    strokes = [blot for blot in marks if _is_stroke(blot)]
    if sum(map(len, seen.phrases)) > 0.3 * len(strokes) + 8:
        return "print"
    # Print that is too small or too blurred for letters still shows as words.
    words = [b for b in marks if b.height >= 2 and 2 * b.height <= b.width <= 30 * b.height]
    words = [blot for blot in words if blot.width >= 6] if len(words) >= 10 else []
    handwritten = any(min(b.width, b.height) >= 20 and b.width >= 50 for b in strokes)
    if not (seen.phrases or words or handwritten or chains(strokes) or len(strokes) >= 12):
        return "marks" if strokes else "nothing"
    # Writing lies on plain paper, which the strokes of a photograph seldom do.
    written = list(dict.fromkeys([*strokes, *words, *sorted(placed)]))
    sample = written[:: len(written) // 50 + 1]
    plain = sum(_on_plain_paper(seen, blot) for blot in sample)
    return "print" if plain > len(sample) / 2 else "marks"


def _is_of_the_sheet(blot: Blot, size: tuple[int, int]) -> bool:
    """Whether this is its edge, or the rim of a hole in its margin."""
    short = min(size)
    inset = min(blot.left, blot.top, size[0] - blot.right, size[1] - blot.bottom)
    if short < 500:  # a cutting, whose print may be anywhere and of any size
        return False
    if inset <= 0 or (inset < _MARGIN * short and max(blot.width, blot.height) > 0.8 * short):
        return True
    sides = sorted((blot.width / short, blot.height / short))
    return inset < _MARGIN * short and sides[0] > 0.012 and 0.02 < sides[1] < 0.055


def _is_stroke(blot: Blot) -> bool:
    narrow, long = sorted((blot.width, blot.height))
    return narrow >= 4 and 8 <= long <= 15 * narrow and not blot.solid


def _on_plain_paper(seen: Survey, blot: Blot) -> bool:
    margin = max(6, min(blot.width, blot.height, 20))
    box = within(widened(blot.box, margin), seen.grey.size)
    levels = seen.paper.grey.crop(box).histogram()
    paper = level_at(levels, 0.9)
    return paper > 0.4 * seen.paper.white and sum(levels[round(paper * 0.88) :]) > 0.45 * sum(
        levels
    )
