"""`podbake serve` and the image's entrypoint, as processes."""

import re
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from podbake.runtime.api.listening import beyond_loopback
from tests.support import podbake
from tests.support.pod import BOOT, eventually, pod_process, repeated_pdf


def _reading_with(model):
    return {"PODBAKE_DEFAULT_ENGINE": "deepseek", "PODBAKE_DEEPSEEK_SERVER_URL": model.url}


def test_only_loopback_may_go_without_a_token():
    addresses = ["127.0.0.1", "::1", "0.0.0.0", "::", "192.0.2.1"]
    assert [beyond_loopback(address) for address in addresses] == [False, False, True, True, True]


@pytest.mark.slow
def test_sigterm_drains(tmp_path, model):
    document = repeated_pdf("same_stem/atto.pdf", 2)
    with pod_process(tmp_path, _reading_with(model), BOOT) as pod, ThreadPoolExecutor() as threads:
        client = pod.client
        model.open.clear()
        request, job = threads.submit(client.ocr, document), client.submit(document)
        eventually(lambda: client.metric("podbake_pages_queued") == 4)
        polled = threads.submit(client.finished, job)  # an unfetched job is kept for only 10 s
        children = psutil.Process(pod.process.pid).children(recursive=True)
        pod.process.terminate()
        eventually(lambda: client.get("/readyz").json()["state"] == "draining")
        refused = client.ocr(document)
        model.open.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
        assert request.result().json()["text"] == "Testo.\n\nTesto."
        assert polled.result()["status"] == "done"
        assert pod.process.wait(60) == 0
    assert not [child for child in children if child.is_running()]
    assert "Traceback" not in pod.log


@pytest.mark.slow
def test_drain_has_a_deadline_and_clients_are_told(tmp_path, model):
    env = _reading_with(model) | {"PODBAKE_DRAIN_TIMEOUT_S": 0.1}
    with pod_process(tmp_path, env) as pod, ThreadPoolExecutor() as threads:
        eventually(lambda: pod.client.answers("/readyz"))
        model.mode = "hang"
        request = threads.submit(pod.client.ocr, "faint_line.pdf")
        eventually(lambda: model.running)
        pod.process.terminate()
        assert pod.process.wait(60) == 0
        assert request.result().status_code == 503
    assert "Traceback" not in pod.log


@pytest.mark.slow
def test_sighup_reloads_and_a_bad_file_changes_nothing(tmp_path):
    config = tmp_path / "pod.toml"
    config.write_text('api_token = "old"\nmax_pages = 7\n')
    with pod_process(tmp_path, {"PODBAKE_CONFIG": config, "PODBAKE_MAX_PAGE": 3}) as pod:

        def max_pages(token):
            reply = pod.client.get("/v1/settings", headers={"Authorization": f"Bearer {token}"})
            return reply.is_success and reply.json()["values"]["max_pages"]

        def reload(text):
            config.write_text(text)
            pod.process.send_signal(signal.SIGHUP)

        assert max_pages("old") == 7
        assert "did you mean PODBAKE_MAX_PAGES?" in pod.log
        reload('api_token = "new"\nmax_pages = 8\n')
        eventually(lambda: max_pages("new") == 8)
        reload('max_pages = "many"\n')
        eventually(lambda: "stay as they were" in pod.log)
        assert (max_pages("new"), max_pages("old")) == (8, False)
        reload("max_pages = 9\n")
        eventually(lambda: max_pages("new") == 9)
        assert pod.client.get("/v1/settings").status_code == 401, "a reload opened the pod"


@pytest.mark.slow
def test_coderais_variables_turn_on_tls_and_the_token(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=pod -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    env = {
        "CODERAI_TLS_CERT": cert.read_text(),
        "CODERAI_TLS_KEY": key.read_text().replace("\n", "\\n"),
        "CODERAI_API_TOKEN": "secret",
    }
    with pod_process(tmp_path, env, BOOT, verify=ssl.create_default_context(cafile=cert)) as pod:
        assert pod.client.url.startswith("https://")
        assert pod.client.get("/boot").status_code == 401
        phases = pod.client.get("/boot", headers={"Authorization": "Bearer secret"}).json()[
            "phases"
        ]
    assert len(phases) >= 3
    assert all(re.match(r"\[boot \+\d+\.\ds\] \w", phase) for phase in phases)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({}, "Address already in use"),
        ({"PODBAKE_TLS_CERT": "-----BEGIN x", "PODBAKE_TLS_KEY": "-----BEGIN y"}, "certificate"),
    ],
)
def test_start_that_fails_says_why(tmp_path, env, said):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = podbake("serve", "--port", port, env=env | {"PODBAKE_DATA": tmp_path}, timeout=120)
    assert result.returncode == 2
    assert said in result.stderr
    assert "Traceback" not in result.stderr
