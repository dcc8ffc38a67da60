import re
import socket

import pytest

from tests.support.pod import Client, pod_in_thread, repeated_pdf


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
