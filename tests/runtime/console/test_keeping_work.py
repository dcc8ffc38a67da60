"""Nothing that a person typed, or that the pod read for them, is lost in silence."""

import json
import os
import threading

import pytest
from playwright.sync_api import expect

from tests.runtime.console.steps import (
    INVOICE,
    button,
    choice,
    downloaded,
    draft,
    go,
    read,
    region,
)
from tests.support.pod import DOCUMENTS, eventually
from tests.support.text_model import in_turn, scan_of

pytestmark = pytest.mark.slow

LONG_NUMBER = 301000000012345678


@pytest.fixture
def released(model):
    """The text model answers only once this is set."""
    event = threading.Event()
    model.reply = lambda body: event.wait(300) and '{"cliente": "Caffè Immaginario"}'
    yield event
    event.set()


def extracting(tab, content=INVOICE):
    choice(tab, "Schema").select_option("auto")
    read(tab, content)
    expect(tab.get_by_role("status")).to_have_text("Extracting fields")


def test_a_long_number_keeps_every_digit(visit, pod, model):
    model.reply = in_turn({"pratica": LONG_NUMBER})
    tab = visit(pod)
    choice(tab, "Schema").select_option("auto")
    read(tab, scan_of(f"Pratica: {LONG_NUMBER}"))
    expect(region(tab, "Fields").locator("dd").first).to_have_text(str(LONG_NUMBER))
    assert json.loads(downloaded(tab, "Fields")) == {"pratica": LONG_NUMBER}
    assert json.loads(downloaded(tab, "JSON"))["structured"]["fields"] == {"pratica": LONG_NUMBER}

    go(tab, "Schemas")
    schema = {"properties": {"pratica": {"type": "integer", "maximum": LONG_NUMBER}}}
    tab.get_by_label("Raw JSON").fill(json.dumps({"name": "long", "schema": schema}))
    tab.get_by_label("Hint").fill("Every digit")
    button(tab, "Save").click()
    expect(tab.get_by_role("status")).to_have_text("Saved")
    assert draft(tab)["schema"] == pod.get("/v1/ocr/schemas/long").json()["schema"] == schema


def test_saving_over_another_tabs_schema_is_a_question(visit, pod):
    def save(tab, description, answer=None):
        tab.get_by_label("Description", exact=True).fill(description)
        if answer:
            tab.once("dialog", lambda dialog: questions.append(dialog.message) or answer(dialog))
        button(tab, "Save").click()

    def stored():
        return pod.get("/v1/ocr/schemas/order").json()["description"]

    first, second, questions = visit(pod, "schemas"), visit(pod, "schemas"), []
    for tab in (first, second):
        tab.get_by_label("Name", exact=True).fill("order")
        button(tab, "+ Add field").click()
    save(first, "first")
    expect(first.get_by_role("status")).to_have_text("Saved")

    save(second, "second", lambda dialog: dialog.dismiss())
    expect(second.get_by_role("alert")).to_contain_text("Yours is not saved")
    assert (stored(), draft(second)["description"]) == ("first", "second")
    save(second, "second", lambda dialog: dialog.accept())
    expect(second.get_by_role("status")).to_have_text("Saved")

    save(first, "stale", lambda dialog: dialog.dismiss())
    expect(first.get_by_role("alert")).to_contain_text("was changed")
    assert (stored(), len(questions)) == ("second", 3)


def test_a_reading_is_picked_up_after_a_reload_and_after_a_lost_network(visit, pod, released):
    tab = visit(pod)
    extracting(tab)
    tab.reload()
    expect(tab.get_by_role("status")).to_have_text("Extracting fields")

    tab.context.set_offline(True)
    expect(tab.get_by_role("status")).to_contain_text("Still trying")
    released.set()
    eventually(lambda: pod.get("/v1/status").json()["queue"]["jobs"] == 0)
    tab.context.set_offline(False)
    expect(region(tab, "Fields")).to_contain_text("Caffè Immaginario")
    expect(tab.get_by_role("alert")).to_have_count(0)

    tab.reload()
    expect(tab.get_by_role("img", name="Page 1")).to_be_visible()
    assert pod.metric('podbake_pages_total{result="read"}') == 1


def test_text_outlasts_a_cancelled_extraction_and_a_failed_reading(visit, pod, released):
    tab = visit(pod)
    extracting(tab)
    button(tab, "Cancel").click()
    expect(region(tab, "Text")).to_contain_text("Caffè Immaginario")
    expect(tab.get_by_role("progressbar")).to_be_hidden()
    expect(tab.get_by_role("alert")).to_have_count(0)
    assert pod.get("/v1/status").json()["queue"]["jobs"] == 0

    read(tab, (DOCUMENTS / "user_password.pdf").read_bytes(), "locked.pdf")
    expect(tab.get_by_role("alert")).to_contain_text("password")
    tab.get_by_role("textbox", name="Language").fill("sw")  # this one fails only once it is a job
    read(tab, INVOICE, "second.png")
    expect(tab.get_by_role("alert")).to_contain_text("swa")
    tab.reload()
    expect(tab.get_by_role("heading", name="scan.png")).to_be_visible()
    expect(tab.get_by_role("img", name="Page 1")).to_be_visible()


def drop(tab, path):
    """As from a file manager: a drop that a script makes up cannot hold a folder."""
    protocol = tab.context.new_cdp_session(tab)
    dragged = {
        "x": 600,
        "y": 250,
        "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1},
    }
    for step in ("dragEnter", "dragOver", "drop"):
        protocol.send("Input.dispatchDragEvent", {"type": step, **dragged})


def test_a_file_that_cannot_be_sent_is_not_blamed_on_the_pod(visit, pod, tmp_path):
    tab = visit(pod)
    (folder := tmp_path / "scans").mkdir()
    (scan := folder / "scan.png").write_bytes(b"not yet")
    expect(choice(tab, "Engine")).to_be_visible()
    drop(tab, folder)
    expect(tab.get_by_role("alert")).to_contain_text("scans is a folder")

    tab.get_by_label("Document").set_input_files(scan)
    expect(tab.locator(".drop")).to_contain_text("7 B")
    scan.write_bytes(INVOICE)
    os.utime(scan, (0, 1000))
    button(tab, "Read").click()
    expect(tab.get_by_role("alert")).to_contain_text("scan.png was changed")
    drop(tab, scan)
    expect(tab.get_by_role("alert")).to_have_count(0)
    button(tab, "Read").click()
    expect(region(tab, "Text")).to_contain_text("Caffè Immaginario")


GROUP = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def test_the_builder_keeps_a_groups_fields_and_lets_go_of_an_old_error(visit, pod):
    tab = visit(pod, "schemas")
    kind, names = tab.get_by_label("Field type").first, tab.get_by_label("Field name")
    for schema in ({"address": {"city": "string|null"}}, {"properties": {"address": GROUP}}):
        tab.get_by_label("Raw JSON").fill(json.dumps({"name": "mine", "schema": schema}))
        kind.select_option("string")
        expect(names).to_have_count(1)
        kind.select_option("object")
        assert draft(tab)["schema"] == schema

    button(tab, "+ Add field").last.click()
    names.last.fill("address")
    expect(tab.get_by_role("alert")).to_have_text("Another field has this name.")
    names.first.fill("office")
    expect(tab.get_by_role("alert")).to_have_count(0)
    button(tab, "Save").click()
    expect(tab.get_by_role("status")).to_have_text("Saved")
    saved = pod.get("/v1/ocr/schemas/mine").json()["schema"]["properties"]
    assert saved == {"office": GROUP, "address": {"type": ["string", "null"]}}


def test_edits_of_the_settings_outlast_saving_others_and_another_view(visit, pod):
    tab = visit(pod, "engines")
    detection, extraction = region(tab, "Detection"), region(tab, "Extraction")
    extraction.get_by_label("max_tokens").fill("99")
    detection.get_by_label("mode").select_option("layout")
    button(detection, "Save").click()
    expect(detection.get_by_role("status")).to_contain_text("Saved")
    expect(extraction.get_by_label("max_tokens")).to_have_value("99")

    pod.patch("/v1/settings", json={"extract.timeout_s": 77})
    go(tab, "Pod")
    go(tab, "Engines")
    expect(extraction.get_by_label("timeout_s", exact=True)).to_have_value("77")
    button(extraction, "Save").click()
    expect(extraction.get_by_role("status")).to_contain_text("Saved")
    settings = pod.get("/v1/settings").json()
    assert settings["values"]["extract.max_tokens"] == 99
    assert settings["saved"].keys() == {"detect.mode", "extract.max_tokens", "extract.timeout_s"}
