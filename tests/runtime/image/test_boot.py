"""`lite` under a real Docker engine: how an image boots, and that it reads."""

import re

import pytest

from tests.runtime.image.containers import PYTHON, logged, stops_cleanly
from tests.support.cards import nvml_environment
from tests.support.pod import DOCUMENTS, TRUTH, eventually, words

pytestmark = pytest.mark.image


def test_image_boots_and_reads_with_exact_accents(serving):
    with serving("lite") as (container, host, client):
        assert client.get("/healthz").json()["ok"] is True
        assert words(client.ocr("clean_scan.pdf").json()["text"]) == words(TRUTH)
        assert client.get("/v1/manifest").json()["profile"] == "lite"
        logged(container, r"\[boot \+\d+\.\ds\] ready\n")
        assert client.get("/readyz").is_success
        assert "\n".join(client.get("/boot").json()["phases"][:3]) in container.logs().decode()
        assert client.get("/console/").is_success

        init = host.file("/proc/1/status").content_string
        assert re.search(r"^Uid:\t10001\t", init, re.MULTILINE)
        assert host.file("/cache/home").is_directory
        assert host.run("touch /opt/podbake/x").failed
        assert stops_cleanly(container)
        assert b"Traceback" not in container.logs()


def test_any_user_and_a_read_only_root(serving):
    with serving("lite", user="54321:54321", read_only=True) as (_, host, client):
        assert not host.user("54321").exists
        assert host.run("touch /tmp/x").failed
        assert words(client.ocr("clean_scan.pdf").json()["text"]) == words(TRUTH)
        assert client.patch("/v1/settings", json={"dpi": 150}).is_success
        assert host.file("/cache/settings.json").uid == 54321


def test_data_folder_that_cannot_be_written(serving, tmp_path):
    (model := tmp_path / "models/granite-docling-258M").mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (model / name).touch()
    tmp_path.chmod(0o755)
    locked = {str(tmp_path): {"bind": "/cache", "mode": "ro"}}
    with serving("lite", read_only=True, volumes=locked) as (container, _, client):
        assert client.ocr("faint_line.pdf").json()["text"] == "Visto, si dà atto della conformità."
        assert b"the data folder is not writable" in container.logs()
        doctor = (PYTHON, "-m", "podbake.runtime.boot", "podbake", "doctor")
        granite = {"PODBAKE_DEFAULT_ENGINE": "granite"}
        report = container.exec_run(doctor, environment=granite).output.decode()
        assert re.search(r"ok +weights .*/models/granite-docling-258M", report), report


def test_a_driver_mounted_as_gke_mounts_it_is_found_by_the_server_and_its_workers(
    serving, tmp_path
):
    (tmp_path / "lib64").mkdir()
    nvml_environment(tmp_path / "lib64")
    tmp_path.chmod(0o755)
    driver = {str(tmp_path): {"bind": "/usr/local/nvidia", "mode": "ro"}}
    with serving("lite", {"LD_LIBRARY_PATH": "/own"}, volumes=driver) as (container, host, client):
        assert "Test A10" in client.get("/v1/gpu").text
        logged(container, r"\] ready\n")
        worker = client.get("/v1/ocr/engines").json()["engines"]["tesseract"]["pids"][0]
        variables = host.file(f"/proc/{worker}/environ").content.split(b"\0")
        assert b"LD_LIBRARY_PATH=/own:/usr/local/nvidia/lib64" in variables


def test_with_no_settings_it_makes_a_token_and_reaps_orphans(started):
    with started("lite") as (container, host):  # it has no network but its own loopback
        token = logged(container, r"PODBAKE_API_TOKEN=(\w+)\n")[1]
        logged(container, r"listening on http://0\.0\.0\.0:8000")
        ask = (
            "import httpx; url = 'http://127.0.0.1:8000/boot'; print(httpx.get(url).status_code, "
            f"httpx.get(url, headers={{'Authorization': 'Bearer {token}'}}).status_code)"
        )
        assert host.check_output("%s -c %s", PYTHON, ask) == "401 200"

        orphan = host.check_output("sleep 600 >/dev/null 2>&1 & echo $!")
        assert host.file(f"/proc/{orphan}/status").contains("^PPid:.1$")
        host.check_output("kill %s", orphan)
        eventually(lambda: not host.file(f"/proc/{orphan}").exists)


def test_sigterm_while_booting(started):
    # The settings file is a pipe that nobody writes to, which holds the boot in mid-way.
    held = f"mkfifo /tmp/held && exec {PYTHON} -m podbake.runtime.boot"
    options = {"entrypoint": ["sh", "-c", held], "environment": {"PODBAKE_CONFIG": "/tmp/held"}}
    with started("lite", **options) as (container, _):
        logged(container, "runtime imported")
        assert stops_cleanly(container)
        assert b"listening" not in container.logs()


def test_command_runs_in_place_of_the_server(started):
    mounted = {str(DOCUMENTS / "clean_scan.pdf"): {"bind": "/in.pdf", "mode": "ro"}}
    with started("lite", command=["podbake", "ocr", "/in.pdf"], volumes=mounted) as (container, _):
        assert container.wait(timeout=300)["StatusCode"] == 0, container.logs()
        assert words(container.logs().decode()) == words(TRUTH)
