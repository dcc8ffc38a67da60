"""The `ocr` image under Docker: every engine reads, and a killed process leaves nothing behind.

One container serves all of these. Its managed model server is the test server, mounted into it.
"""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.runtime.image.containers import PYTHON, logged, stops_cleanly
from tests.support import model_server
from tests.support.engines import TRUTH, character_errors, clean_page, first_lines, overlap
from tests.support.pod import eventually, words
from tests.support.stamped_pages import stamped
from tests.support.weights import detector_weights, paddle_models

pytestmark = pytest.mark.image
TOP = "\n".join(TRUTH.split("\n")[:2])


@pytest.fixture(scope="module")
def pod(serving, engine_venv):
    mounted = {
        paddle_models(engine_venv("paddle")): "/mnt/paddle",
        detector_weights(engine_venv("surya")): "/mnt/yolo.pt",
        model_server.__file__: "/mnt/model_server.py",
    }
    settings = {
        "PODBAKE_PADDLE_MODELS": "/mnt/paddle",
        "PODBAKE_DETECT_MODEL_PATH": "/mnt/yolo.pt",
        "PODBAKE_VLLM_COMMAND": f"{PYTHON} /mnt/model_server.py",
        "CODERAI_OCR_SURYA_ACCEPT_LICENSE": "1",
        "PODBAKE_TESSERACT_INSTANCES": "1",
        "HF_HUB_OFFLINE": "1",
    }
    volumes = {str(source): {"bind": path, "mode": "ro"} for source, path in mounted.items()}
    with serving("ocr", settings, volumes=volumes) as (container, host, client):
        yield SimpleNamespace(container=container, host=host, client=client)
        assert stops_cleanly(container)
        assert b"Traceback" not in container.logs()


def png(bitmap):
    bitmap.save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def read(pod, document, **fields):
    response = pod.client.ocr(document, lang="it", **fields)
    assert response.status_code == 200, response.text
    return response.json()


def engine(pod, name):
    return pod.client.get("/v1/ocr/engines").json()["engines"][name]


def remains_of(pod, leader):
    """Each process of that group, each that watches it, and any zombie."""
    listing = (
        "import pathlib\n"
        "for p in pathlib.Path('/proc').glob('[0-9]*'):\n"
        "    state, _, group = (p / 'stat').read_text().rpartition(')')[2].split()[:3]\n"
        "    words = (p / 'cmdline').read_text().split(chr(0))[:-1]\n"
        f"    if words[-2:] == ['tether', '{leader}'] or group == '{leader}' or state == 'Z':\n"
        "        print(p.name, state, words)"
    )
    result = pod.host.run("%s -c %s", PYTHON, listing)
    # A process that ends under the listing fails it.
    return result.stdout.splitlines() if result.succeeded else [result.stderr]


def kill_under(pod, request, *, victim, held, in_hand):
    """`request`'s result, with `victim` killed while the stopped `held` keeps it from ending."""
    eventually(lambda: len(remains_of(pod, victim)) >= 2)  # itself and its watcher
    pod.host.check_output("kill -STOP %s", str(held))
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(request)
        try:
            eventually(in_hand)
            pod.host.check_output("kill -KILL %s", str(victim))
        finally:
            pod.host.run("kill -CONT %s", str(held))
    eventually(lambda: not remains_of(pod, victim))
    return reply.result()


def test_it_boots_and_tesseract_reads_with_exact_accents(pod):
    assert words(read(pod, "clean_scan.pdf")["text"]) == words(TRUTH)
    logged(pod.container, r"\[boot \+\d+\.\ds\] ready\n")
    assert pod.client.get("/v1/manifest").json()["profile"] == "ocr"
    assert pod.host.check_output("id -u") == "10001"


def test_the_doctor_and_the_boot_log_name_the_one_thing_missing(pod):
    missing = f"{model_server.SURYA}: not here, and HF_HUB_OFFLINE is set"
    findings = json.loads(pod.host.run_expect([1], "podbake doctor --json").stdout)["findings"]
    assert [each["message"] for each in findings if each["level"] == "fault"] == [missing]
    logged(pod.container, f"warning: weights: {missing}")


@pytest.mark.parametrize(
    ("venv", "code"),
    [
        ("surya", "import surya.recognition, torch; assert torch.version.cuda is None"),
        ("paddle", "import paddle, paddleocr; assert float(paddle.ones([2]).sum()) == 2"),
        ("doctr", "import doctr.models, torch; assert torch.version.cuda is None"),
    ],
)
def test_each_library_imports_in_its_own_venv(pod, venv, code):
    quiet = "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK=True ORT_DISABLE_TELEMETRY=1"
    pod.host.check_output(f"{quiet} /opt/podbake/venvs/{venv}/bin/python -c %s", code)
    assert engine(pod, venv)["venv"]["source"] == "baked"


def test_paddle_reads_with_mounted_weights(pod):
    text = read(pod, "clean_scan.pdf", engine="paddle")["text"]
    assert character_errors(text) < 0.01 and "Niccolò" in text


def test_suryas_client_reads_through_the_managed_server(pod):
    assert read(pod, "clean_scan.pdf", engine="surya")["text"] == TRUTH
    assert pod.client.get("/v1/models").json()["data"][0]["id"] == model_server.SURYA


def test_the_detector_finds_a_stamp_and_a_signature(pod):
    bitmap, boxes = stamped(clean_page(), 2000)
    document = read(pod, png(bitmap), detect="detector")
    [stamp], [signature] = document["stamps"], document["signatures"]
    assert overlap(stamp["bbox"], boxes["stamp"]) > 0.6
    assert overlap(signature["bbox"], boxes["signature"]) > 0.6
    detection = pod.client.get("/v1/ocr/engines").json()["detection"]
    assert detection["venv"] == "/opt/podbake/venvs/surya"


@pytest.mark.parametrize("name", ["tesseract", "paddle", "surya"])
def test_a_worker_killed_in_mid_request_costs_no_text(pod, name):
    def request():
        return read(pod, png(first_lines()), engine=name)["text"]

    expected = request()
    assert character_errors(expected, TOP) < 0.02
    [pid] = engine(pod, name)["pids"]
    in_hand = {"held": pid, "in_hand": lambda: engine(pod, name)["pages"]}
    assert kill_under(pod, request, victim=pid, **in_hand) == expected
    assert engine(pod, name)["restarts"] == 1


def test_a_model_server_killed_in_mid_request_costs_no_text_or_says_so(pod):
    def server():
        return engine(pod, "surya")["server"]

    def kill_server_under(request):
        pid = server()["pid"]
        return kill_under(pod, request, victim=pid, held=pid, in_hand=lambda: server()["requests"])

    def page():
        return read(pod, png(first_lines()), engine="surya")["text"]

    def chat():
        messages = [{"role": "user", "content": "Ciao"}]
        return pod.client.post("/v1/chat/completions", json={"messages": messages})

    assert page() == TOP
    assert kill_server_under(page) == TOP
    refusal = kill_server_under(chat)
    assert refusal.status_code == 502
    assert "was killed by SIGKILL. Its last lines:\nINFO loading" in refusal.json()["detail"]
    assert chat().json()["choices"][0]["message"]["content"] == "You said: Ciao"
