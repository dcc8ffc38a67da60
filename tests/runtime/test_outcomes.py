import httpx
import pytest

from podbake.runtime.batch.messages import to_reading
from podbake.runtime.client import PodClient
from podbake.runtime.errors import OcrError
from podbake.runtime.outcomes import PageOutcome, ReadOptions, assemble, outcomes_of
from podbake.runtime.results import Document, Line, Mark, Note, Page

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


async def read_page_from(reply, status=200):
    transport = httpx.MockTransport(lambda _: httpx.Response(status, json=reply))
    async with httpx.AsyncClient(transport=transport) as http:
        client = PodClient("http://127.0.0.1", http=http)
        return (await client.read_page(b"", 6, ReadOptions()))[0]


def older_reply(text, meta, **fields):
    """As a pod without pages' notes gives it."""
    only = {"index": 0, "text": text, "width": 9, "height": 9, "meta": meta}
    return {"engine": "e", "num_pages": 1, "text": text, "pages": [only], **fields}


@pytest.mark.anyio
async def test_any_note_comes_from_a_pod_whole_whatever_the_sentences_say():
    sent = page(0, "uno")
    sent.notes.append(Note(code="turned", message="Turned by 90 degrees.", value=90))
    sent.warn("gibberish", "Page 1: is not what this says.")
    reply = assemble("e", [PageOutcome(page=sent)]).model_dump(mode="json")
    assert reply["warnings"] == ["Page 1: Page 1: is not what this says."]

    outcome = await read_page_from(reply | {"warnings": ["Page 1: worded otherwise"]})

    assert to_reading(outcome, "e").page.notes == sent.notes
    assert assemble("e", [outcome]).warnings == ["Page 7: Page 1: is not what this says."]


@pytest.mark.anyio
async def test_an_older_pods_warnings_language_and_repeats_are_kept():
    meta = {"lang": "ita", "repeat_detected": True}
    outcome = await read_page_from(older_reply("uno", meta, warnings=["Page 1: It looped."]))
    whole = assemble("e", [outcome])
    assert (whole.warnings, whole.lang, whole.lang_applied) == (["Page 7: It looped."], "ita", True)
    assert to_reading(outcome, "e").cutoff == 3


@pytest.mark.parametrize(("meta", "verdict"), [({"engine_empty": True}, "empty"), ({}, "failed")])
@pytest.mark.anyio
async def test_an_older_pods_unread_page_is_no_success(meta, verdict):
    reply = older_reply("", meta, unread_pages=[{"page": 0, "why": "no luck"}])
    reading = to_reading(await read_page_from(reply, 502), "e")
    assert (reading.index, reading.outcome, reading.why) == (6, verdict, "no luck")


@pytest.mark.anyio
async def test_a_reply_without_the_page_is_an_error():
    with pytest.raises(OcrError, match="answered one page with 0"):
        await read_page_from(older_reply("", {}, pages=[]))
