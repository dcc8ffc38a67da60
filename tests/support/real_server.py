"""A real OpenAI-compatible server on the CPU: `transformers serve`, with a very small model.

It runs on the surya venv's torch and transformers, with the few packages that serving adds.
"""

import fcntl
import os
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress

import httpx

from tests.support import KEPT, free_port
from tests.support.overlay import install

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Installed without their dependencies, of which torch is one; the surya venv has the rest.
_SERVING = (
    "accelerate",
    "fastapi",
    "starlette",
    "uvicorn",
    "python-multipart",
    "opentelemetry-api",
)
_FILES = ("*.json", "model.safetensors", "merges.txt")


def _prepare(surya_venv):
    kept = KEPT / "transformers-serve"
    kept.mkdir(parents=True, exist_ok=True)
    python = surya_venv / "bin" / "python"
    with open(kept / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (kept / "whole").exists():
            install(python, _SERVING, "--target", kept / "packages")
            download = (
                f"from huggingface_hub import snapshot_download as get; get({SMALL_MODEL!r}, "
                f"cache_dir={str(kept / 'hub')!r}, allow_patterns={_FILES!r}, "
                "ignore_patterns='*/*')"
            )
            # The serving tests set offline mode, to keep the product from downloading.
            online = os.environ | {"HF_HUB_OFFLINE": "0"}
            subprocess.run([python, "-c", download], env=online, check=True)
            (kept / "whole").touch()
    return kept


def transformers_command(surya_venv):
    """A value for the setting vllm.command. It serves SMALL_MODEL, and reaches no hub."""
    kept = _prepare(surya_venv)
    variables = {
        "PYTHONPATH": kept / "packages",
        "HF_HUB_CACHE": kept / "hub",
        "HF_HUB_OFFLINE": 1,
        "HF_HUB_DISABLE_TELEMETRY": 1,
        "HF_HUB_DISABLE_UPDATE_CHECK": 1,
        "OTEL_SDK_DISABLED": "true",
        "OMP_NUM_THREADS": 1,
    }
    return shlex.join(
        [
            *("env", *(f"{name}={value}" for name, value in variables.items())),
            *(str(surya_venv / "bin" / "python"), "-m", "transformers.cli.transformers", "serve"),
            *("{model}", "--host", "127.0.0.1", "--port", "{port}"),
            *("--device", "cpu", "--dtype", "float32"),
        ]
    )


@contextmanager
def running_transformers(surya_venv):
    """Yields the URL, which ends in /v1, of such a server."""
    port = free_port()
    line = transformers_command(surya_venv).replace("{port}", str(port))
    command = shlex.split(line.replace("{model}", SMALL_MODEL))
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            url, deadline = f"http://127.0.0.1:{port}/v1", time.monotonic() + 600
            while not _answers(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise AssertionError(f"transformers serve did not start:\n{log.read()}")
                time.sleep(0.5)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _answers(url):
    try:
        return httpx.get(f"{url}/models", trust_env=False, verify=False, timeout=30).is_success
    except httpx.HTTPError:
        return False
