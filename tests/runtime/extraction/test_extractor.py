import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.runtime.errors import BadRequest, OcrError, TimedOut, Unavailable
from podbake.runtime.extraction import failure_of
from podbake.runtime.extraction.parts import Merger, estimate_tokens, split
from tests.support import free_port
from tests.support.text_model import in_turn, skip_pauses

SCHEMA = {
    "type": "object",
    "properties": {"buyer": {"type": "string"}, "total": {"type": "number"}},
    "required": ["buyer", "total"],
}
PAGE = "Buyer: Caffè Immaginario\nTotal: 1.250,00"
FIELDS = {"buyer": "Caffè Immaginario", "total": 1250}
ROWS = {**SCHEMA, "properties": {**SCHEMA["properties"], "row": {"type": "array"}}}
ITEMS = [f"item {n} of a long list" for n in range(300)]
LONG = ("Buyer: Caffè Immaginario", "\n".join(f"Row: {item}" for item in ITEMS), "Total: 1.250,00")


def test_fields_come_with_their_places(extract, model):
    result = extract(SCHEMA, PAGE)
    assert (result["schema"], result["fields"], result["flagged"]) == ("inline", FIELDS, [])
    assert result["sources"]["/total"]["bbox"] == [10, 20, 590, 40]
    assert failure_of(result) is None
    (request,) = model.requests
    assert request["response_format"]["json_schema"]["schema"] == SCHEMA
    assert (request["temperature"], request["max_tokens"]) == (0, 2048)


def test_the_server_is_told_to_answer_for_every_field_that_may_be_null(extract, model):
    result = extract({"buyer": "string", "seller": "string|null (derived)"}, PAGE)
    assert result["fields"] == {"buyer": FIELDS["buyer"], "seller": None}
    nullable = {"type": ["string", "null"]}
    assert model.requests[0]["response_format"]["json_schema"]["schema"] == {
        "type": "object",
        "properties": {"buyer": nullable, "seller": nullable},
        "required": ["buyer", "seller"],
    }


def test_an_invented_value_is_flagged(extract, model):
    model.reply = in_turn({**FIELDS, "total": 99})
    assert extract(SCHEMA, PAGE)["flagged"] == ["/total"]


def test_auto_takes_any_key(extract, model):
    fields = {"document_type": "invoice", "summary": "A sale.", "buyer": "Caffè Immaginario"}
    model.reply = in_turn(fields)
    result = extract("auto", PAGE)
    assert (result["schema"], result["fields"], result["flagged"]) == ("auto", fields, [])


def test_a_template_is_held_to_its_hints(extract, model):
    model.reply = in_turn({"total": "a lot", "parts": {"buyer": None}})
    result = extract({"total": "number|null: with tax", "parts": {"buyer": "string"}}, PAGE)
    assert result["_validation_error"] == "/total: 'a lot' is not of type 'number', 'null'"


@pytest.mark.parametrize(
    "wrapping", ["```json\n%s\n```", "Here it is [1]: %s Anything else?", "<think>{a}</think>%s"]
)
def test_json_is_found_in_a_chatty_reply(extract, model, wrapping):
    model.reply = in_turn(wrapping % json.dumps(FIELDS))
    assert extract(SCHEMA, PAGE)["fields"] == FIELDS
    assert len(model.requests) == 1


def test_an_invalid_reply_is_retried_with_its_errors(extract, model):
    model.reply = in_turn({**FIELDS, "total": "1.250,00"}, FIELDS)
    result = extract(SCHEMA, PAGE)
    assert (result["fields"], failure_of(result)) == (FIELDS, None)
    assert "/total: '1.250,00' is not of type" in model.requests[1]["messages"][-1]["content"]


def test_a_second_invalid_reply_is_returned_with_the_reason(extract, model):
    model.reply = in_turn({"total": 1250}, "Sorry.")
    result = extract(SCHEMA, PAGE)
    assert (result["fields"], result["_raw"]) == ({"total": 1250}, '{"total": 1250}')
    assert failure_of(result) == "/: 'buyer' is a required property"
    assert len(model.requests) == 2


@pytest.mark.parametrize("reply", ["I cannot.", "", '{"a": {"total": 1}', '{"total": 1e999}'])
def test_a_reply_that_is_not_json_is_returned_as_text(extract, model, reply):
    model.reply = in_turn(reply)
    result = extract(SCHEMA, PAGE)
    assert (result["fields"], result["_raw"], len(model.requests)) == (None, reply, 2)
    assert result["_parse_error"].startswith("The reply is not JSON")


def test_checking_can_be_turned_off(extract, model):
    model.reply = in_turn({"total": "x"})
    assert failure_of(extract(SCHEMA, PAGE, check=False, constrain=False)) is None
    assert ["response_format" in request for request in model.requests] == [False]


def test_an_empty_document_asks_nothing(extract, model):
    assert extract(SCHEMA, " ")["fields"] is None
    assert model.paths == []


def test_a_code_that_the_ocr_corrupted_is_flagged_and_not_retried(extract, model):
    result = extract({"iva": "partita-iva|null"}, "IVA: 00743110158")
    assert (result["fields"], result["flagged"]) == ({"iva": "00743110158"}, ["/iva"])
    assert "not a valid partita-iva" in failure_of(result)
    assert len(model.requests) == 1


def test_a_code_that_the_model_miscopied_is_retried(extract, model):
    model.reply = in_turn({"iva": "00743110158"}, {"iva": "00743110157"})
    assert extract({"iva": "partita-iva"}, "IVA: 00743110157")["sources"]["/iva"]["valid"]


@pytest.mark.parametrize(("formats", "requests"), [(("json_object",), 2), ((), 3)])
def test_a_server_without_constrained_output_is_still_used(extract, model, formats, requests):
    model.formats, model.reply = formats, in_turn(FIELDS)
    assert extract(SCHEMA, PAGE)["fields"] == FIELDS
    assert len(model.requests) == requests


@pytest.mark.parametrize(
    ("server", "settings"),
    [
        pytest.param({"context": 1500}, {}, id="the server states its context"),
        pytest.param({"context": 1200, "states_context": False}, {"max_tokens": 600}, id="refuses"),
        pytest.param(
            {"context": 2400, "cuts_silently": True},
            {"max_tokens": 600, "context_tokens": 32000},
            id="cuts silently",
        ),
        pytest.param({}, {"max_tokens": 400}, id="the reply is too long"),
    ],
)
def test_a_long_document_loses_nothing(extract, model, server, settings):
    vars(model).update(server)
    result = extract(ROWS, *LONG, **settings)
    assert (result["fields"], failure_of(result)) == ({**FIELDS, "row": ITEMS}, None)
    assert result["parts"] > 2
    assert result["sources"]["/total"]["page"] == 2


def test_a_looping_reply_is_not_taken_for_many_rows(extract, model):
    model.reply = in_turn('{"row": [' + '"the same again", ' * 2000)
    result = extract(ROWS, *LONG)
    assert "cut off at 2048 tokens" in result["_parse_error"]
    assert len(model.requests) == 2


def test_the_merged_fields_are_held_to_the_whole_schema(extract):
    result = extract(ROWS, *LONG[:2], context_tokens=3000)
    assert result["parts"] > 1
    assert failure_of(result) == "/: 'total' is a required property"


def test_a_part_that_fails_is_named_and_the_others_kept(extract, model):
    honest = model.reply
    model.reply = lambda body: "No." if "Total:" in body["messages"][1]["content"] else honest(body)
    result = extract(ROWS, *LONG, context_tokens=3000)
    assert result["fields"]["buyer"] == FIELDS["buyer"]
    assert result["_parse_error"].startswith(f"Part {result['parts']} of {result['parts']}")


def test_merging_prefers_a_stated_value_and_reports_its_rivals():
    merger = Merger(is_stated=lambda value: value == "real")
    row = {"item": "screw"}
    assert merger.merge(
        [
            {"name": "invented", "laws": ["a"], "rows": [row], "note": None},
            {"name": "real", "laws": ["a", "b"], "rows": [row], "paid": False},
        ]
    ) == {"name": "real", "laws": ["a", "b"], "rows": [row, row], "note": None, "paid": False}
    assert merger.conflicts == {"/name": ["real", "invented"]}


@given(st.text(alphabet="ab1 .\nè漢", max_size=400), st.integers(2, 50))
def test_parts_fit_and_join_into_the_text(text, tokens):
    parts = split(text, tokens)
    assert "".join(parts) == text
    assert all(0 < estimate_tokens(part) <= tokens for part in parts)


@pytest.mark.parametrize("ending", ["", "/v1/", "/v1/chat/completions"])
def test_the_address_as_people_give_it(extract, model, ending):
    model.key = "secret"
    url = model.url.removesuffix("/v1") + ending
    assert extract(SCHEMA, PAGE, url=url, api_key="secret")["fields"] == FIELDS


@pytest.mark.parametrize(
    ("server", "settings", "error", "fix"),
    [
        ({"key": "secret"}, {}, Unavailable, "PODBAKE_EXTRACT_API_KEY"),
        ({"names": ["a", "b"]}, {}, BadRequest, "lists a, b"),
        ({}, {"model": "other"}, OcrError, "`other` does not exist"),
        ({"failures": [(200, {"choices": []})]}, {}, OcrError, "not a chat completion"),
        ({"failures": [(500, "boom")] * 3}, {}, OcrError, "answered HTTP 500"),
        ({"context": 400}, {}, BadRequest, "no room for text"),
        ({"context": 99, "states_context": False}, {}, OcrError, "do not fit"),
    ],
)
def test_a_model_that_cannot_be_asked_is_an_error(extract, model, server, settings, error, fix):
    vars(model).update(server)
    with pytest.raises(error) as raised:
        extract(SCHEMA, PAGE, **settings)
    assert fix in raised.value.detail


def test_a_dead_server_is_named_without_its_password(extract):
    port = free_port()
    with pytest.raises(Unavailable, match=rf"at http://127\.0\.0\.1:{port}/v1 cannot be reached"):
        extract(SCHEMA, PAGE, url=f"http://user:password@127.0.0.1:{port}/v1")


def test_a_busy_server_is_tried_again_within_a_bound(extract, model, monkeypatch):
    skip_pauses(monkeypatch)
    model.failures = [(429, {}), (503, {})]
    assert extract(SCHEMA, PAGE)["fields"] == FIELDS
    model.failures = [(429, {})] * 3
    with pytest.raises(Unavailable, match="answered HTTP 429"):
        extract(SCHEMA, PAGE)


def test_a_silent_server_times_out(extract, model):
    released = threading.Event()
    model.reply = lambda body: released.wait(60) and "{}"
    with pytest.raises(TimedOut, match=r"0\.05 s"):
        extract(SCHEMA, PAGE, timeout_s=0.05)
    released.set()
