"""What is said of a page once it is read: why it has no text, and why its text is in doubt."""

from podbake.runtime.pages import _pieces as pieces
from podbake.runtime.pages._layout import Layout, Print
from podbake.runtime.results import (
    DAMAGED_PICTURE,
    LAYER_REJECTED,
    LOW_CONFIDENCE,
    NO_PRINT,
    PRINT_MISSED,
    UNSEEN_PRINT,
    XFA_FORM,
    Line,
    Note,
)

# Tesseract's mean is 0.3 to 0.6 on gibberish, and over 0.8 on a page that it reads well.
TRUSTED, _DOUBTED_LINE = 0.75, 0.62
# How much of a page that is otherwise good may be in such lines.
_DOUBTED_LETTERS, _DOUBTED_SHARE = 30, 0.1
MISSED_LETTERS = 6
_MOST_BOXES = 50


def no_print(*, showing_through: bool) -> Note:
    has = "print that shows through from its back" if showing_through else "marks or a picture"
    return Note(code=NO_PRINT, message=f"The page has no text, but only {has}.")


def file_notes(layout: Layout) -> list[Note]:
    """What the PDF itself tells of a page, whatever is read from it."""
    notes = []
    if why := layout.get("rejected"):
        message = f"The page was read by OCR, and not from the PDF's own text, as {why}."
        notes.append(Note(code=LAYER_REJECTED, message=message))
    if layout.get("xfa"):
        message = (
            "This is a dynamic XFA form, and its content was not read: the page is only a "
            "placeholder. Print it to a PDF from Adobe Reader, and send that."
        )
        notes.append(Note(code=XFA_FORM, message=message, warning=True))
    if layout.get("damaged"):
        message = "A picture on the page is damaged, so the text may be incomplete."
        notes.append(Note(code=DAMAGED_PICTURE, message=message, warning=True))
    return notes


def unseen_print(layout: Layout) -> list[Note]:
    """A model writes as readily about a photograph, or from the other side's print."""
    if layout["content"] != "print":
        message = "No print was seen on the page, so the model may have made its text up."
    elif layout["faint"]:
        message = "The page's print is very faint, and may be that of its other side."
    else:
        return []
    return [Note(code=UNSEEN_PRINT, message=message, warning=True)]


def low_confidence(lines: list[Line]) -> list[Note]:
    mean = pieces.confidence(lines)
    if mean is None:
        return []
    bad = [line for line in lines if line.conf is not None and line.conf < _DOUBTED_LINE]
    if mean < TRUSTED:
        what = f"The text is probably wrong: the engine's confidence is {mean:.2f}"
    elif _letters(bad) >= min(_DOUBTED_LETTERS, max(4, _DOUBTED_SHARE * _letters(lines))):
        what = f"Part of the text is probably wrong, from {bad[0].text[:30]!r}"
    else:
        return []
    message = f"{what}. It may be in another language or script (set lang), or hard to make out."
    return [Note(code=LOW_CONFIDENCE, message=message, warning=True, value=round(mean, 4))]


def _letters(lines: list[Line]) -> int:
    return sum(sum(map(str.isalnum, line.text)) for line in lines)


def print_missed(missed: list[Print], layout: Layout) -> list[Note]:
    if sum(letters for _, letters in missed) < MISSED_LETTERS:
        return []
    frame = pieces.Frame(layout)
    places = "1 place" if len(missed) == 1 else f"{len(missed)} places"
    message = f"What looks like print was left unread in {places}, so the text may be incomplete."
    note = Note(code=PRINT_MISSED, message=message, warning=True)
    note.value = [[*frame.box(box)] for box, _ in missed[:_MOST_BOXES]]
    return [note]
