"""The API on real documents, read by tesseract."""

from contextlib import suppress

import psutil
import pytest

from tests.support import EXPECTED
from tests.support.pod import DOCUMENTS, TRUTH, eventually, words
from tests.support.scans import photograph, saved, smudged

pytestmark = pytest.mark.slow
CASES = EXPECTED["documents"]
REFUSALS = {
    "user_password.pdf": "needs a password",
    "truncated.pdf": "damaged",
    "truncated.png": "damaged",
    "zero_bytes.pdf": "empty",
}


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if case["outcome"] != "refuse"])
def test_case_is_read(pod, name):
    case, response = CASES[name], pod.ocr(name)
    assert response.status_code == 200, response.text
    document = response.json()
    assert [words(page["text"]) for page in document["pages"]] == list(map(words, case["pages"]))
    assert document.get("blank_pages", []) == [n for n, t in enumerate(case["pages"]) if not t]
    assert "unread_pages" not in document
    for page in document["pages"] if "text_box_fraction" in case else ():
        x0, y0, x1, y1 = zip(*(line["bbox"] for line in page["lines"]), strict=True)
        width, height = page["width"], page["height"]
        box = min(x0) / width, min(y0) / height, max(x1) / width, max(y1) / height
        assert box == pytest.approx(case["text_box_fraction"], abs=0.01)


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if case["outcome"] == "refuse"])
def test_case_is_refused_by_name(pod, name):
    response = pod.ocr(name)
    assert response.status_code == 400
    assert response.json()["detail"].startswith(f"{name}: ")
    assert REFUSALS[name] in response.json()["detail"]


def test_reply_has_coderais_shape(pod):
    document = pod.ocr("clean_scan.pdf", lang="it", detect="OFF", dpi="", unknown="x").json()
    page = document.pop("pages")[0]
    assert words(document.pop("text")) == words(TRUTH)
    assert document == {
        "engine": "tesseract",
        "num_pages": 1,
        "stamps": [],
        "signatures": [],
        "structured": None,
        "lang": "it",
        "lang_applied": True,
    }
    assert page.keys() - {"meta", "lang"} == {
        "index",
        "text",
        "width",
        "height",
        "lines",
        "regions",
        "source",
        "tables",
    }
    assert (page["index"], page["width"], page["height"]) == (0, 1650, 2350)
    assert all(line.keys() == {"text", "bbox", "conf"} for line in page["lines"])
    assert all(0.5 < line["conf"] == round(line["conf"], 4) <= 1 for line in page["lines"])


def test_page_of_print_that_gives_no_text_is_a_failure(pod):
    response = pod.ocr(saved(smudged()))
    document = response.json()
    assert response.status_code == 502
    assert document["error"]["type"] == "ocr_unread"
    assert [each["page"] for each in document["unread_pages"]] == [0]
    assert document["pages"][0]["meta"]["engine_empty"] is True
    assert document["pages"][0]["meta"]["page_ink"]["blank"] is False


def test_photograph_is_no_failure(pod):
    response = pod.ocr(saved(photograph()), lang="auto")
    assert (response.status_code, response.json()["blank_pages"]) == (200, [0])


def test_batch_keeps_order_and_each_file_fails_alone(pod):
    names = ["same_stem/atto.pdf", "user_password.pdf", "same_stem/atto.png"]
    files = [("files", (name, (DOCUMENTS / name).read_bytes())) for name in names]
    files.append(("files", ("foto è.png", saved(smudged()))))
    reply = pod.post("/v1/ocr/batch", files=files).json()
    assert (reply["num_files"], reply["num_ok"]) == (4, 2)
    assert [(r["filename"], r.get("text"), r.get("status")) for r in reply["results"]] == [
        (names[0], "Questo è il primo atto.", None),
        (names[1], None, 400),
        (names[2], "Questo è il secondo atto.", None),
        ("foto è.png", None, 502),
    ]


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"engine": "olmocr"}, 400, "olmocr"),
        ({"engine": "surya"}, 400, "LICENSE"),
        ({"detect": "stamps"}, 400, "layout"),
        ({"dpi": 5}, 400, "36 to 1200"),
        ({"lang": "../it"}, 400, "language"),
        ({"structured": "true"}, 400, "model"),
        ({"dpi": "many"}, 422, "dpi"),
        ({"pages": "5-2"}, 400, "Count from 1"),
        ({"pages": "2-5"}, 400, "faint_line.png: Pages 2-5 were asked for"),
        ({"text_layer": "never"}, 400, "auto or off"),
        ({"markdown": "perhaps"}, 422, "markdown"),
    ],
)
def test_bad_option(pod, fields, status, said):
    response = pod.ocr("faint_line.png", **fields)
    assert response.status_code == status
    assert said in str(response.json()["detail"])


def test_ready_engines_and_boot_log(pod):
    pod.ocr("faint_line.png")
    eventually(lambda: pod.answers("/readyz"))
    assert pod.get("/readyz").json() == {"ok": True, "state": "ready"}
    engines = pod.get("/v1/ocr/engines").json()
    assert (engines["default"], engines["engines"]["tesseract"]["state"]) == ("tesseract", "ready")
    assert any(f"listening on {pod.url}" in phase for phase in pod.get("/boot").json()["phases"])
    assert pod.get("/v1/manifest").json() is None


def test_outdated_pool_is_torn_down_by_a_change_of_settings(pod):
    def running():
        found = set()
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                found |= {child} if "tesseract" in " ".join(child.cmdline()) else set()
        return found

    pod.ocr("faint_line.png")
    before = running()
    assert pod.patch("/v1/settings", json={"dpi": 150}).is_success
    assert before and before <= running()
    assert pod.patch("/v1/settings", json={"tesseract.instances": 1}).is_success
    assert not before & running()
    page = pod.ocr("same_stem/atto.pdf").json()["pages"][0]
    assert (page["text"], page["height"]) == ("Questo è il primo atto.", 1763)
    pod.patch("/v1/settings", json={"dpi": None, "tesseract.instances": None})
