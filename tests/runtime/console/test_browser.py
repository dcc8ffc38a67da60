"""The console in real Chromium, against a real pod that reads with tesseract."""

import hashlib
import io
import json
import re

import pytest
from playwright.sync_api import expect

from podbake.core.manifest import ImageManifest
from podbake.runtime import venvs
from podbake.runtime.api import engine_routes
from podbake.runtime.engines import hub
from podbake.runtime.gpu.cards import Card
from podbake.runtime.gpu.governor import Governor
from tests.runtime.console.steps import (
    INVOICE,
    button,
    choice,
    draft,
    go,
    read,
    region,
    share_of,
    share_of_sheet,
)
from tests.support import CASES
from tests.support.pod import DOCUMENTS, pod_in_thread
from tests.support.stamped_pages import stamped, text_page
from tests.support.text_model import in_turn, scan_of
from tests.support.weights import detector_weights

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold"


def test_a_scan_shows_its_text_and_boxes(visit, pod):
    tab = visit(pod)
    read(tab, (DOCUMENTS / "clean_scan.pdf").read_bytes(), "atto.v2.pdf")
    expected = pod.ocr("clean_scan.pdf").json()
    page = expected["pages"][0]
    lines = region(tab, "Text").get_by_role("listitem")
    expect(lines.locator("span")).to_have_text([line["text"] for line in page["lines"]])
    expect(lines.first).to_contain_text("TRIBUNALE DI BORGOFINTO")
    expect(tab.get_by_role("img", name="Page 1")).to_be_visible()
    expect(tab.locator("rect.line")).to_have_count(10)

    lines.first.focus()
    tab.keyboard.press("End")
    last = share_of(page["lines"][-1]["bbox"], page["width"], page["height"])
    assert share_of_sheet(tab, tab.locator("rect.lit")) == pytest.approx(last, abs=0.01)

    with tab.expect_download() as saved:
        button(tab, "Download Text").click()
    assert saved.value.suggested_filename == "atto.v2.txt"
    assert saved.value.path().read_text(encoding="utf-8") == expected["text"]


def test_a_schema_is_built_and_extracts(visit, pod):
    tab = visit(pod, "schemas")
    tab.get_by_label("Name", exact=True).fill("fattura")
    for name, kind in (("cliente", "Text"), ("partita_iva", "Partita IVA"), ("totale", "Number")):
        button(tab, "+ Add field").click()
        tab.keyboard.type(name)
        tab.get_by_label("Field type").last.select_option(label=kind)
    tab.get_by_label("Required").last.check()
    button(tab, "Save").click()
    button(tab, "Read with it").click()
    assert pod.get("/v1/ocr/schemas/fattura").json()["schema"] == {
        "type": "object",
        "properties": {
            "cliente": {"type": ["string", "null"]},
            "partita_iva": {"type": ["string", "null"], "format": "partita-iva"},
            "totale": {"type": "number"},
        },
        "required": ["totale"],
    }

    expect(choice(tab, "Schema")).to_have_value("fattura")
    read(tab, INVOICE)
    expect(region(tab, "Fields").locator(".value")).to_contain_text(
        ["Caffè Immaginario", "00743110158check digit fails", "1250"]
    )
    button(tab, "Show totale on page 1").click()
    lit, line = tab.locator("rect.field.lit"), tab.locator("rect.line").last
    assert lit.get_attribute("y") == line.get_attribute("y")
    expect(tab.locator("rect.flagged")).to_have_count(1)


def test_builder_and_json_keep_in_step(visit, pod):
    tab = visit(pod, "schemas")
    tab.on("dialog", lambda dialog: dialog.accept())
    names, raw = tab.get_by_label("Field name"), tab.get_by_label("Raw JSON")
    row = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^A"}}}
    fields = {"state": {"enum": ["a", "b"]}, "rows": {"type": "array", "minItems": 1, "items": row}}
    raw.fill(json.dumps({"name": "mine", "schema": {"properties": fields, "required": ["rows"]}}))
    assert [name.input_value() for name in names.all()] == ["state", "rows", "code"]

    names.nth(2).fill("__proto__")
    names.nth(1).fill("lines")
    row["properties"]["__proto__"] = row["properties"].pop("code")
    fields["lines"] = fields.pop("rows")
    assert draft(tab)["schema"] == {"properties": fields, "required": ["lines"]}
    names.nth(1).fill("state")
    expect(tab.get_by_role("alert")).to_have_text("Another field has this name.")
    assert draft(tab)["schema"]["properties"] == fields

    raw.fill("{")
    expect(region(tab, "JSON").get_by_role("alert")).to_contain_text("JSON")
    expect(names.first).to_be_disabled()
    raw.fill('{"name": "mine", "schema": {"properties": {"a": {"$ref": "other.json"}}}}')
    button(tab, "Save").click()
    expect(region(tab, "Schema").get_by_role("alert")).to_contain_text("nothing is fetched")

    tab.get_by_role("button", name="italian_sentenza").click()
    expect(names.first).to_have_value("tribunale")
    template = draft(tab)["schema"]
    tab.get_by_label("Field type").first.select_option("number")
    tab.get_by_label("List", exact=True).first.check()
    assert draft(tab)["schema"] == {**template, "tribunale": ["number|null: the court"]}
    button(tab, "Save").click()
    button(tab, "Delete").click()
    expect(names).to_have_count(0)
    assert pod.get("/v1/ocr/schemas/italian_sentenza").json()["schema"] == template


def test_users_text_stays_text(visit, pod, model):
    schema = {"name": "odd", "description": MARKUP, "schema": {MARKUP: MARKUP}}
    pod.post("/v1/ocr/schemas", json=schema).raise_for_status()
    model.reply = in_turn({MARKUP: MARKUP})
    tab = visit(pod)
    choice(tab, "Schema").select_option("odd")
    read(tab, scan_of("Prima <b>dopo</b> ancora"), f"{MARKUP}.png")
    expect(tab.get_by_role("heading", name=f"{MARKUP}.png")).to_be_visible()
    expect(region(tab, "Text")).to_contain_text("<b>dopo</b>")
    expect(region(tab, "Fields")).to_contain_text(f"{MARKUP}{MARKUP}not in the text")
    go(tab, "Schemas")
    tab.get_by_role("button", name=MARKUP).click()
    expect(tab.get_by_label("Field name")).to_have_value(MARKUP)
    assert tab.locator("b, [onerror]").count() == 0


def test_errors_show_where_they_happen(visit, pod, model):
    tab = visit(pod)
    alert = tab.locator("form").get_by_role("alert")
    button(tab, "Read").click()
    expect(alert).to_have_text("Choose a document first.")
    read(tab, (DOCUMENTS / "user_password.pdf").read_bytes(), "locked.pdf")
    expect(alert).to_contain_text("locked.pdf")
    expect(alert).to_contain_text("password")

    choice(tab, "Schema").select_option("auto")
    model.reply = in_turn("I would rather not.")
    read(tab, INVOICE)
    expect(region(tab, "Fields")).to_contain_text("The reply is not JSON")
    expect(region(tab, "Fields").get_by_text("I would rather not.")).to_be_visible()
    expect(alert).to_have_count(0)

    model.key = "another"
    read(tab, INVOICE)
    expect(alert).to_contain_text("PODBAKE_EXTRACT_API_KEY")
    expect(region(tab, "Text")).to_contain_text("Caffè Immaginario")


def test_by_keyboard_alone_behind_the_token(visit, tmp_path):
    with pod_in_thread(tmp_path, {"api_token": "open-sesame"}) as pod:
        tab = visit(pod)
        tab.on("filechooser", lambda _: None)  # early, or the key may come before the interception
        expect(tab.get_by_label("API token")).to_be_focused()
        expect(tab.get_by_role("navigation")).to_be_hidden()
        tab.keyboard.type("wrong\n")
        expect(tab.get_by_role("alert")).to_have_text("The pod refused this token.")
        tab.keyboard.press("ControlOrMeta+A")
        tab.keyboard.type("open-sesame\n")
        expect(tab.get_by_role("heading", name="Read")).to_be_focused()

        tab.keyboard.press("Tab")
        with tab.expect_file_chooser() as chooser:
            tab.keyboard.press("Space")
        chooser.value.set_files(DOCUMENTS / "blank_middle.pdf")
        for key in (*["Tab"] * 7, "Enter"):
            tab.keyboard.press(key)
        expect(tab.get_by_role("img", name="Page 1")).to_be_visible()
        for key in (*["Tab"] * 4, "Enter"):  # past the downloads, to the blank page's button
            tab.keyboard.press(key)
        expect(region(tab, "Text")).to_contain_text("This page is blank.")

        tab.reload()
        button(tab, "Sign out").click()
        expect(tab.get_by_label("API token")).to_be_visible()


def test_a_dropped_page_shows_its_stamp_and_signature(visit, tmp_path, engine_venv):
    bitmap, boxes = stamped(text_page(2001), 2001)
    bitmap.save(encoded := io.BytesIO(), "JPEG", quality=90)
    venv = engine_venv("surya")
    detector = {"detect.venv": venv, "detect.model_path": detector_weights(venv)}
    with pod_in_thread(tmp_path, detector) as pod:
        tab = visit(pod)
        choice(tab, "Detection").select_option("detector")
        dragged = tab.evaluate_handle(
            """(bytes) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], "visto.jpg"));
                return transfer;
            }""",
            list(encoded.getvalue()),
        )
        tab.locator(".drop").dispatch_event("drop", {"dataTransfer": dragged})
        button(tab, "Read").click()
        expect(tab.get_by_role("img", name="Page 1")).to_be_visible()
        for kind, box in boxes.items():
            drawn = share_of_sheet(tab, tab.locator(f"rect.{kind}").first)
            assert drawn == pytest.approx(share_of(box, *bitmap.size), abs=0.06)
        tab.get_by_role("checkbox", name="Stamps").uncheck()
        expect(tab.locator("rect.stamp").first).to_be_hidden()


def test_a_missing_venv_is_built_with_its_log(visit, pod, tmp_path, monkeypatch):
    wheel = CASES / "wheels/exec_bit/case_exec-1.0-py3-none-any.whl"
    lock = tmp_path / "doctr.lock"
    monkeypatch.setattr(venvs, "find_lock", {"doctr": lock}.get)
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    tab = visit(pod, "engines")
    row = tab.get_by_role("row").filter(has_text="doctr")
    servers = region(tab, "Model servers")
    button(servers, "Build: the vllm venv").click()
    expect(servers.get_by_role("alert")).to_contain_text("no lock to build it from")

    lock.write_text(f"case-exec==1.0 --hash=sha256:{'0' * 64}")
    button(row, "Build: the doctr venv").click()
    expect(tab.get_by_role("log")).to_contain_text("Hash mismatch")
    expect(row).to_contain_text("failed")

    lock.write_text(
        f"case-exec==1.0 --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}"
    )
    button(row, "Build: the doctr venv").click()
    expect(row).to_contain_text(f"{tmp_path}/data/venvs/doctr")
    expect(tab.get_by_role("log")).to_contain_text("+ case-exec==1.0")


def test_a_setting_survives_a_restart_and_none_names_a_program(visit, tmp_path):
    with pod_in_thread(tmp_path) as pod:
        tab = visit(pod, "engines")
        detection, extraction = region(tab, "Detection"), region(tab, "Extraction")
        detection.get_by_label("mode").select_option("layout")
        button(detection, "Save").click()
        expect(detection.get_by_role("status")).to_have_text("Saved")
        extraction.get_by_label("default_schema").fill("../elsewhere")
        button(extraction, "Save").click()
        expect(extraction.get_by_role("alert")).to_contain_text("default_schema")
        offered = tab.locator(".settings label").all_text_contents()
        assert not {"venv", "command", "server_args", "model", "model_path", "url"} & set(offered)
    with pod_in_thread(tmp_path) as pod:
        detection = region(visit(pod, "engines"), "Detection")
        expect(detection.get_by_role("combobox")).to_have_value("layout")
        button(detection, "Reset").click()
        expect(detection.get_by_role("combobox")).to_have_value("off")


def test_the_pod_view_on_a_host(visit, monkeypatch, request):
    monkeypatch.setattr(hub, "Governor", lambda settings: Governor(settings, lambda: None))
    tab = visit(request.getfixturevalue("pod"), "pod")
    expect(region(tab, "Boot")).to_contain_text("listening on")
    expect(region(tab, "Image")).to_contain_text("has no manifest")
    expect(tab.locator(".figures")).to_contain_text("Pages queued0")
    expect(region(tab, "GPU")).to_contain_text("There is no GPU here")


def test_without_a_pods_own_routes_as_on_a_gateway_nothing_is_offered(visit, pod):
    tab = visit(pod)
    tab.route(re.compile("/v1/(gpu|venvs)"), lambda route: route.fulfill(status=404))
    go(tab, "Engines")
    expect(tab.get_by_role("row").filter(has_text="doctr")).to_contain_text("missing")
    expect(tab.get_by_role("button", name="Build")).to_have_count(0)
    go(tab, "Pod")
    expect(region(tab, "GPU")).to_contain_text("A gateway has no GPU")


def test_the_pod_view_of_an_image_with_a_card(visit, tmp_path, monkeypatch):
    wheel = {"filename": "p", "sha256": "ab", "size": 2_500_000, "download_size": 1, "layer": "l"}
    main = {"path": "/m", "owner": "lite", "wheels": [{"name": "pillow", "version": "13", **wheel}]}
    base = {"source": "debian:bookworm", "layers": [], "python": "3.11", "interpreter": "/p"}
    manifest = ImageManifest(podbake="1", profile="lite", base=base, venvs={"main": main})
    card = Card(0, "GPU-0", "A test card", total=24 * 10**9, free=20 * 10**9, temperature_c=41)
    monkeypatch.setattr(engine_routes, "own_manifest", lambda: manifest)
    monkeypatch.setattr(hub, "Governor", lambda settings: Governor(settings, lambda: card))
    with pod_in_thread(tmp_path) as pod:
        tab = visit(pod, "pod")
        expect(region(tab, "GPU")).to_contain_text("4 GB of 24 GB")
        tab.get_by_text("1 package, 2.5 MB").click()
        expect(tab.get_by_role("cell", name="pillow")).to_be_visible()
        with tab.expect_response("**/v1/gpu/release") as released:
            button(tab, "Release memory").click()
        assert released.value.ok


def test_no_view_overflows_a_narrow_screen(visit, pod):
    tab = visit(pod)
    tab.set_viewport_size({"width": 340, "height": 700})
    choice(tab, "Schema").select_option("italian_sentenza")
    read(tab, INVOICE, f"{'long_' * 30}.png")
    expect(region(tab, "Fields")).to_be_visible()
    for view, loaded in (
        ("Read", tab.get_by_role("img", name="Page 1")),
        ("Engines", region(tab, "Extraction")),
        ("Pod", tab.get_by_text("Pages queued")),
        ("Schemas", tab.get_by_role("button", name="invoice")),
    ):
        go(tab, view)
        expect(loaded).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") <= 340, view
    loaded.click()
    expect(tab.get_by_label("Field name")).to_have_count(13)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 340
