import asyncio
import re
import socket
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest

from podbake.runtime.api import guard
from podbake.runtime.api.queue import PageQueue
from podbake.runtime.settings import Settings
from tests.support.fleet_sim import VirtualLoop
from tests.support.pod import Client, eventually, pod_in_thread, repeated_pdf


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    limits = {"max_upload_mb": 0.5, "max_pages": 2, "max_pixels": 1_000_000}
    secrets = {"api_token": "secret", "vllm.server_url": "http://me:hunter2@127.0.0.1:9"}
    quiet = {"default_engine": "paddle", "paddle.venv": "/nowhere"}
    with pod_in_thread(tmp_path_factory.mktemp("data"), limits | secrets | quiet) as client:
        yield client


def test_every_route_but_the_probes_needs_the_token(pod):
    statuses = {}
    with Client(pod.url) as stranger:
        for path, methods in stranger.get("/openapi.json").json()["paths"].items():
            for method in methods:
                statuses[method, path] = stranger.request(method, path).status_code
    assert len(statuses) > 20
    assert {path for (_, path), status in statuses.items() if status != 401} == {
        "/healthz",
        "/readyz",
        "/metrics",
    }


@pytest.mark.parametrize(
    "header", [b"Bearer secre", b"Bearer secrets", b"Basic secret", b"Bearer \xe8"]
)
def test_wrong_token(pod, header):
    response = pod.get("/v1/status", headers={b"Authorization": header})
    assert response.status_code == 401
    assert response.json()["error"]["code"] == "invalid_api_key"


def test_scheme_in_any_letter_case(pod):
    assert pod.get("/v1/status", headers={"Authorization": "bearer secret"}).is_success


def test_declared_size_is_refused_before_the_body_is_sent(pod):
    with socket.create_connection((pod.base_url.host, pod.base_url.port), 60) as line:
        line.sendall(
            b"POST /v1/ocr HTTP/1.1\r\nHost: pod\r\nAuthorization: Bearer secret\r\n"
            b"Content-Length: 9000000\r\n\r\n"
        )
        assert line.recv(100).startswith(b"HTTP/1.1 413")


def test_chunked_upload_is_counted(pod):
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    response = pod.post(
        "/v1/ocr",
        content=iter([head, *[bytes(100_000)] * 10]),
        headers={"Content-Type": "multipart/form-data; boundary=b"},
    )
    assert response.status_code == 413


@pytest.mark.parametrize(
    ("document", "setting"),
    [(bytes(600_000), "MAX_UPLOAD_MB"), (None, "MAX_PAGES"), ("clean.png", "MAX_PIXELS")],
    ids=["size", "pages", "pixels"],
)
@pytest.mark.parametrize("path", ["/v1/ocr", "/v1/ocr/jobs"])
def test_limit_names_its_setting(pod, path, document, setting):
    response = pod.ocr(document or repeated_pdf("faint_line.pdf", 3), path)
    assert response.status_code == 413
    assert f"PODBAKE_{setting}" in response.json()["detail"]
    assert pod.metric("podbake_pages_queued") == 0


def test_engine_that_cannot_load_is_healthy_but_not_ready(pod):
    assert pod.get("/healthz").json()["ok"] is True
    assert pod.get("/readyz").status_code == 503
    assert pod.ocr("faint_line.pdf").status_code == 503


def test_settings_hide_secrets_and_refuse_programs(pod):
    shown = pod.get("/v1/settings")
    assert "hunter2" not in shown.text
    assert shown.json()["values"]["api_token"] == "***"
    assert shown.json()["editable"]["detect.mode"]["enum"] == ["off", "layout", "detector", "both"]
    for change in ({"vllm.command": ["sh"]}, {"paddle": {"venv": "/tmp"}}, {"api_token": ""}):
        assert pod.patch("/v1/settings", json=change).status_code == 400


def test_docs_load_nothing_from_elsewhere(pod):
    page = pod.get("/docs").text
    assert "POST /v1/ocr/jobs" in page
    assert "max_continuations" in page
    assert not re.search(r"https?:|<script|<link|src=", page)


def test_open_pod_refuses_a_post_from_another_site(tmp_path):
    with pod_in_thread(tmp_path, {"enabled": False, "tesseract.enabled": False}) as pod:
        for headers in ({"Origin": "https://elsewhere.test"}, {"Sec-Fetch-Site": "cross-site"}):
            assert pod.post("/v1/settings/reload", headers=headers).status_code == 403
        assert pod.post("/v1/settings/reload", headers={"Origin": pod.url}).is_success
        assert "disabled" in pod.ocr("clean.png").json()["detail"]


def begun(pod, path, length, start=b""):
    """A connection on which a request's head has been sent, and the start of its body."""
    line = socket.create_connection((pod.base_url.host, pod.base_url.port), 120)
    kind = "multipart/form-data; boundary=b" if "ocr" in path else "application/json"
    head = f"POST {path} HTTP/1.1\r\nHost: pod\r\nContent-Type: {kind}\r\n"
    line.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + start)
    return line


def test_silent_uploads_show_and_then_lose_their_slots(tmp_path, monkeypatch):
    timers = []

    def timeout(seconds):
        timers.append((seconds, timer := asyncio.timeout(None), asyncio.get_running_loop()))
        return timer

    monkeypatch.setattr(guard, "asyncio", SimpleNamespace(**vars(asyncio) | {"timeout": timeout}))
    paths = ("/v1/ocr", "/v1/ocr/jobs", "/v1/chat/completions")
    settings = {"max_queued_documents": len(paths), "tesseract.enabled": False}
    with pod_in_thread(tmp_path, settings) as pod, ExitStack() as stack:
        lines = [stack.enter_context(begun(pod, path, 1000)) for path in paths]
        eventually(lambda: pod.metric("podbake_uploads_arriving") == len(paths))
        assert pod.ocr(b"").status_code == 429
        for seconds, timer, loop in timers:
            assert seconds == 60
            loop.call_soon_threadsafe(timer.reschedule, 0)  # the minute is over
        for line in lines:
            reply = b"".join(iter(partial(line.recv, 1000), b""))  # until the pod hangs up
            assert reply.startswith(b"HTTP/1.1 408") and b"arrived for 60 s" in reply
        assert pod.metric("podbake_uploads_arriving") == 0
        assert "disabled" in pod.ocr(b"").json()["detail"]


def test_the_limit_on_silence_ends_with_the_body():
    """A reading that outlasts it is not cut."""
    settings = Settings(upload_timeout_s=60)
    service = SimpleNamespace(store=SimpleNamespace(current=settings), queue=PageQueue())
    script = [(59, {"more_body": True}), (59, {}), (900, {"type": "http.disconnect"})]

    async def receive():
        pause, message = script.pop(0)
        await asyncio.sleep(pause)
        return message

    async def receive_all():
        bounded = guard.Guard(None, service)._bounded(
            {"method": "POST", "path": "/v1/ocr"}, receive
        )
        return [await bounded() for _ in range(3)]

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        assert runner.run(receive_all())[-1] == {"type": "http.disconnect"}


def test_json_is_limited_before_it_is_parsed(tmp_path):
    many = b'{"a": [' + b"{}," * 400_000 + b"{}]}"
    picture = {"messages": [{"content": "A" * 3_000_000}]}
    with pod_in_thread(tmp_path, {"tesseract.enabled": False}) as pod:
        with begun(pod, "/v1/gpu/release", 30_000_000) as line:
            assert line.recv(100).startswith(b"HTTP/1.1 413")
        chunked = pod.patch("/v1/settings", content=iter([many]))
        assert (chunked.status_code, "over 1 MiB" in chunked.text) == (413, True)
        chat = pod.post("/v1/chat/completions", content=many)
        assert (chat.status_code, "500,000 JSON values" in chat.text) == (413, True)
        assert "model" in pod.post("/v1/chat/completions", json=picture).json()["detail"]


def test_only_a_caller_with_the_token_learns_why_the_pod_is_not_ready(pod):
    assert "/nowhere" in eventually(lambda: pod.get("/readyz").json().get("reason"))
    for token in (None, "wrong"):
        with Client(pod.url, token) as stranger:
            assert stranger.get("/readyz").json().keys() == {"ok", "state"}


def test_a_bad_field_is_explained_in_a_sentence(pod):
    (fault,) = pod.ocr(b"", dpi="fine").json()["detail"]
    assert (fault["loc"][-1], fault["msg"]) == ("dpi", "It must be a whole number")
