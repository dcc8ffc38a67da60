from podbake.runtime.outcomes import PageOutcome, assemble, outcomes_of
from podbake.runtime.results import Document, Line, Mark, Page

BOX = (0, 0, 9, 9)


def page(index, text=""):
    lines = [Line(text=line, bbox=BOX, conf=0.123456) for line in text.splitlines()]
    return Page(index=index, text=text, width=9, height=9, lines=lines)


def test_pages_read_apart_and_out_of_order_make_the_same_document():
    stamp = Mark(bbox=BOX, label="seal", type="stamp", source="layout", page=3)
    outcomes = [
        PageOutcome(page=page(0, "uno"), recovered=True),
        PageOutcome(page=page(1), blank=True),
        PageOutcome(page=page(2), unread="the worker died"),
        PageOutcome(page=page(3, "citt\ufffd"), marks=[stamp], warnings=["cut off"]),
    ]
    whole = assemble("e", outcomes)
    assert (whole.text, whole.warnings) == ("uno\n\n\n\n\n\ncitt\ufffd", ["Page 4: cut off"])
    assert (whole.recovered_pages, whole.blank_pages, whole.stamps) == ([0], [1], [stamp])

    def over_the_wire(outcome):
        alone = assemble("e", outcomes_of(assemble("e", [outcome])))
        return outcomes_of(
            Document.model_validate_json(alone.model_dump_json()), outcome.page.index
        )

    assert assemble("e", [over_the_wire(outcome)[0] for outcome in reversed(outcomes)]) == whole


def test_lost_characters_are_all_counted_and_a_hundred_located():
    body = assemble(
        "e", [PageOutcome(page=page(0, "bene\npi\ufffd" + "\ufffd" * 149))]
    ).model_dump()
    assert (body["unreadable"]["count"], len(body["unreadable"]["spots"])) == (150, 100)
    first = body["unreadable"]["spots"][0]
    assert (first["line"], first["offset"], first["conf"]) == (1, 2, 0.1235)
    assert [line.get("unreadable") for line in body["pages"][0]["lines"]] == [None, 150]
