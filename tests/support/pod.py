"""Running pods for tests and benchmarks, and documents to send them."""

import asyncio
import io
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pypdfium2 as pdfium

from tests.support import CASES, free_port

DOCUMENTS = CASES / "documents"
TRUTH = (DOCUMENTS / "ground_truth.txt").read_text(encoding="utf-8").strip()
SERVE = (sys.executable, "-m", "podbake.cli", "serve")
BOOT = (sys.executable, "-m", "podbake.runtime.boot")


def words(text):
    return " ".join(text.split())


def eventually(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def repeated_pdf(name, count):
    """A PDF of `count` separate copies of a document's first page."""
    source, copies, output = (
        pdfium.PdfDocument(DOCUMENTS / name),
        pdfium.PdfDocument.new(),
        io.BytesIO(),
    )
    for _ in range(count):
        copies.import_pages(source, [0])
    copies.save(output)
    copies.close()
    source.close()
    return output.getvalue()


class Client(httpx.Client):
    def __init__(self, url, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=300, trust_env=False, **options)
        self.url = url

    def ocr(self, document, path="/v1/ocr", **fields):
        """Post bytes, or the case of that name."""
        if isinstance(document, bytes):
            return self.post(path, files={"file": ("upload", document)}, data=fields)
        file = (Path(document).name, (DOCUMENTS / document).read_bytes())
        return self.post(path, files={"file": file}, data=fields)

    def submit(self, document, **fields):
        """The path of a new job."""
        response = self.ocr(document, "/v1/ocr/jobs", **fields)
        assert response.status_code == 202, response.text
        return response.headers["Location"]

    def finished(self, path):
        """The job at that path, once it has ended."""
        while (job := self.get(path, params={"wait": 60}).json())["status"] == "running":
            pass
        return job

    def answers(self, path="/healthz"):
        try:
            return self.get(path).is_success
        except httpx.TransportError:
            return False

    def metric(self, sample):
        found = re.search(rf"^{re.escape(sample)} (\S+)$", self.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0


@contextmanager
def pod_in_thread(data, settings=None):
    """A real pod on loopback, served from this process, and a client of it."""
    from podbake.runtime.api import create_app, serve
    from podbake.runtime.settings import SettingsStore

    port, started = free_port(), Future()
    quick = {"data": data, "port": port, "drain_timeout_s": 0, "tesseract.instances": 1}
    store = SettingsStore(defaults=quick | (settings or {}))

    async def run():
        started.set_result((asyncio.get_running_loop(), stop := asyncio.Event()))
        await serve(create_app(store), stop)

    thread = threading.Thread(target=asyncio.run, args=(run(),))
    thread.start()
    loop, stop = started.result()
    try:
        with Client(f"http://127.0.0.1:{port}", store.current.api_token) as client:
            eventually(lambda: client.answers() or not thread.is_alive())
            yield client
    finally:
        if thread.is_alive():
            loop.call_soon_threadsafe(stop.set)
        thread.join()


@dataclass
class PodProcess:
    process: subprocess.Popen
    log_file: Path
    client: Client | None = None

    @property
    def log(self):
        return self.log_file.read_text(encoding="utf-8")


@contextmanager
def pod_process(folder, env=None, command=SERVE, **client_options):
    """A pod as a user starts it, on a port of its own choosing."""
    base = {"PODBAKE_DATA": folder / "data", "PODBAKE_HOST": "127.0.0.1", "PODBAKE_PORT": 0}
    variables = {name: str(value) for name, value in (base | (env or {})).items()}
    with (folder / "pod.log").open("wb") as log:
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)
    pod = PodProcess(process, folder / "pod.log")
    try:
        eventually(lambda: "listening on" in pod.log or process.poll() is not None)
        assert process.poll() is None, pod.log
        url = eventually(lambda: re.search(r"listening on (\S+)\n", pod.log))[1]
        with Client(url, variables.get("PODBAKE_API_TOKEN"), **client_options) as pod.client:
            yield pod
    finally:
        # The second signal ends a drain.
        for end, patience in ((process.terminate, 2), (process.terminate, 60), (process.kill, 60)):
            end()
            try:
                process.wait(patience)
                break
            except subprocess.TimeoutExpired:
                continue
