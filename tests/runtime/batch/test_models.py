"""Runs that talk to a model server: repair, several GPUs, and extraction."""

import base64
import io
import json
import re

import pytest
from PIL import Image, ImageDraw

from tests.support.batch import write_scan
from tests.support.cards import nvml_environment
from tests.support.model_server import DEEPSEEK, ModelServer
from tests.support.text_model import TextModel, copy_labelled

pytestmark = pytest.mark.slow
LOOP = "Start." + " ai sensi di legge" * 60
# A page's width tells the scripted model what to say at the first reading, and at a repair.
SCRIPT = {400: ("fine", None), 500: (LOOP, "mended"), 600: (LOOP, LOOP), 700: (LOOP, "")}


def write_pages(path, widths):
    pages = [Image.new("L", (width, 200), 255) for width in widths]
    for page in pages:
        ImageDraw.Draw(page).text((30, 60), "ink", fill=0, font_size=60)
    pages[0].save(path, save_all=True, append_images=pages[1:])


def scripted(body):
    image, prompt = body["messages"][0]["content"]
    png = base64.b64decode(image["image_url"]["url"].partition(",")[2])
    first, repair = SCRIPT.get(Image.open(io.BytesIO(png)).width, ("sample", None))
    return first if "grounding" in prompt["text"] else repair


def test_garbage_is_repaired_after_the_main_queue_by_a_worker_on_each_gpu(batch, tmp_path):
    write_pages(batch.source / "a.tif", [500, 400, 600])
    write_pages(batch.source / "b.tif", [700, *[400] * 23, 500])
    with ModelServer(DEEPSEEK, reply=scripted) as server:
        batch.env |= {"PODBAKE_DEEPSEEK_SERVER_URL": server.url} | nvml_environment(tmp_path)
        result = batch.run("--engine", "deepseek")

    assert result.returncode == 0, result
    assert batch.pages() == {
        "a": ["mended", "fine", ""],
        "b": ["Start. ai sensi di legge", *["fine"] * 23, "mended"],
    }
    assert re.search(r"1 page left blank.*a\.tif", result.stdout)
    cut = "The model repeated itself, so text may be missing."
    assert f"  b.tif: page 1: {cut}" in result.stdout.splitlines()
    assert f"a.tif: page 3: {cut}" not in result.stdout
    assert {"page_number": 1, "message": cut} in batch.metrics("b")["warnings"]
    assert server.tasks.count("plain") == 4
    main_end, repair_start = batch.query(
        "SELECT max(finished_at) FILTER (WHERE queue_name = 'main'),"
        " min(started_at) FILTER (WHERE queue_name = 'repair') FROM work_items"
    )[0]
    assert main_end <= repair_start
    assert batch.metrics("a")["repair_summary"]["pages_dropped_after_repeat_cutoff"] == 1

    workers = batch.summary()["workers"]
    cards = {"worker_00": "GPU-1abc", "worker_01": "GPU-2abc"}
    assert [worker["worker_id"] for worker in workers] == list(cards)
    assert all(w["cuda_visible_devices"] == cards[w["worker_id"]] for w in workers if "pid" in w)
    preflight = batch.json("sidecars/ocr_runtime/gpu_preflight.json")
    assert [card["persistence_mode"] for card in preflight["before"]] == ["Enabled", None]
    telemetry = (batch.output / "sidecars/ocr_runtime/gpu_telemetry.jsonl").read_text()
    assert json.loads(telemetry.splitlines()[0])["gpus"][0]["power_draw_w"] == 120.5


def test_a_server_that_breaks_stops_the_run_and_fails_no_document(batch):
    for number in range(40):
        write_pages(batch.source / f"{number}.tif", [400])
    with ModelServer(DEEPSEEK, reply=scripted) as server:

        def break_down():
            server.mode = "http-400" if len(server.requests) > 5 else "ok"

        server.on_request = break_down
        batch.env |= {"PODBAKE_DEEPSEEK_SERVER_URL": server.url, "PODBAKE_DEEPSEEK_LANES": "2"}
        broken = batch.run("--engine", "deepseek", "--respawns", 1)
        assert broken.returncode == 1 and "no worker is left" in broken.stderr, broken
        assert batch.summary()["queue_counts"]["failed"] == 0

        server.on_request, server.mode = lambda: None, "ok"
        assert batch.run("--engine", "deepseek").returncode == 0
    assert batch.pages() == {str(number): ["fine"] for number in range(40)}


def test_fields_are_extracted_without_reading_again(batch):
    write_scan(batch.source / "a.pdf", ["court order", "Seller: Stone House"])
    write_scan(batch.source / "b.pdf", ["Seller: Paper Money"])
    assert batch.run("--workers", 1).returncode == 0

    with TextModel() as model:
        batch.env["PODBAKE_EXTRACT_URL"] = model.url
        model.reply = lambda body: "no idea" if "Paper" in str(body) else copy_labelled(body)
        result = batch.run("--schema", "invoice")
        assert result.returncode == 1 and "b.pdf: extraction: " in result.stdout, result
        structured = batch.json("json/structured/a.json")
        assert (structured["schema"], structured["fields"]["seller"]) == ("invoice", "Stone House")
        assert batch.pages()["b"] == ["Seller: Paper Money"]

        model.reply, model.requests = copy_labelled, []
        assert batch.run("--schema", "invoice", "--retry-failed").returncode == 0
        assert batch.json("json/structured/b.json")["fields"]["seller"] == "Paper Money"
        assert "Stone House" not in str(model.requests)

        model.requests = []
        assert batch.run("--schema", "invoice").returncode == 0
        assert not model.requests

        (batch.cwd / "mine.json").write_text('{"seller": "string|null"}')
        assert batch.run("--schema", "mine.json").returncode == 0
        assert batch.json("json/structured/a.json")["fields"] == {"seller": "Stone House"}
    assert batch.query("SELECT max(claims) FROM work_items WHERE queue_name = 'main'") == [(1,)]
