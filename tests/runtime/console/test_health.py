"""The console says when reads would fail, and what it advises works."""

import pytest
from playwright.sync_api import expect

from podbake.runtime.api import health
from tests.runtime.console.steps import INVOICE, button, go, read, region
from tests.support.pod import pod_in_thread

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(health, "_LOAD_WAIT_S", 300)


def state(tab):
    return tab.locator(".figures dd").first


def test_settings_that_cannot_work_are_warned_of_and_the_pod_is_not_serving(visit, pod):
    tab = visit(pod, "engines")
    reading = region(tab, "Reading")
    for key, value, said in (("lang", "sw", '"swa"'), ("default_engine", "paddle", "paddle venv")):
        reading.get_by_label(key, exact=True).fill(value)
        button(reading, "Save").click()
        expect(reading.get_by_role("alert")).to_contain_text(said)
        expect(reading.get_by_role("status")).to_have_text("Saved, with a warning")
        go(tab, "Pod")
        expect(tab.get_by_role("alert")).to_contain_text(said)
        expect(state(tab)).to_contain_text("Not ready")
        go(tab, "Engines")
        button(reading, f"Forget the saved {key}").click()
        expect(reading.get_by_role("status")).to_have_text("Back to the start-up value")

    reading.get_by_label("lang", exact=True).fill("../it")
    button(reading, "Save").click()
    expect(reading.get_by_role("alert")).to_contain_text("lang must look like it or it+en.")


def test_deleting_the_default_schema_is_warned_of_and_so_is_a_pod_that_is_gone(visit, tmp_path):
    with pod_in_thread(tmp_path, {"extract.default_schema": "mine"}) as pod:
        pod.post("/v1/ocr/schemas", json={"name": "mine", "schema": {"a": "string"}})
        tab, questions = visit(pod, "pod"), []
        expect(state(tab)).to_contain_text("Serving")
        go(tab, "Schemas")
        tab.on("dialog", lambda dialog: questions.append(dialog.message) or dialog.accept())
        tab.get_by_role("button", name="mine").click()
        button(tab, "Delete").click()
        expect(tab.get_by_role("alert")).to_contain_text("extract.default_schema")
        assert "It is the default" in questions[0]
        go(tab, "Pod")
        expect(state(tab)).to_contain_text("Has faults")
        expect(tab.get_by_role("alert")).to_contain_text("extract.default_schema")
    expect(state(tab)).to_contain_text("Not answering")
    expect(tab.get_by_text("Pages queued")).to_be_hidden()


def test_the_advice_on_an_engine_that_was_disabled_here_works(visit, monkeypatch, request):
    monkeypatch.setenv("PODBAKE_TESSERACT_ENABLED", "true")
    tab = visit(request.getfixturevalue("pod"), "engines")
    tesseract = tab.locator("details").filter(has=tab.get_by_text("tesseract", exact=True))
    tesseract.locator("summary").click()
    tesseract.get_by_label("enabled").uncheck()
    button(tesseract, "Save").click()
    expect(tesseract).to_contain_text("saved; wins over PODBAKE_TESSERACT_ENABLED")
    advice = "change or forget it in the console, under Engines"
    expect(tab.get_by_role("row").filter(has_text="tesseract")).to_contain_text(advice)

    go(tab, "Read")
    read(tab, INVOICE)
    expect(tab.get_by_role("alert")).to_contain_text(advice)
    go(tab, "Engines")
    button(tesseract, "Forget the saved tesseract.enabled").click()
    expect(tesseract.get_by_label("enabled", exact=True)).to_be_checked()
    go(tab, "Read")
    button(tab, "Read").click()
    expect(region(tab, "Text")).to_contain_text("Caffè Immaginario")
