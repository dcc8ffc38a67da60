"""A real gateway and controller over real pods, which run as processes of this host."""

import asyncio
import io
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from unittest import mock

import httpx
import pypdfium2

from podbake.fleet import operations, probe
from podbake.fleet.declaration import declare
from podbake.fleet.providers.base import Rented
from podbake.fleet.spec import make_spec
from podbake.fleet.store import Store
from podbake.runtime.settings import SettingsStore
from tests.support import CASES, free_port
from tests.support.fleet_sim import manifest_of
from tests.support.model_server import SURYA

TOKEN = "gateway-token"
LITE = manifest_of({"tesseract-ocr": "5"}, main={"pillow": "13.0"})
VLLM = manifest_of(main={"pillow": "13.0"}, vllm={"vllm": "0.27.1"})
VLLM_OCR = manifest_of(
    main={"pillow": "13.0"}, vllm={"vllm": "0.27.1"}, surya={"surya-ocr": "0.22"}
)
# `podbake serve`, believing that it runs in the image whose manifest is given.
_SERVE = """import sys, podbake.core.manifest as m, podbake.cli.main as cli
m.MANIFEST_PATH = sys.argv[1]
sys.exit(cli.run(["serve"]))"""


def pdf_of(*names):
    """One PDF of the shared cases with these names."""
    whole, content = pypdfium2.PdfDocument.new(), io.BytesIO()
    for name in names:
        whole.import_pages(pypdfium2.PdfDocument(CASES / "documents" / name))
    whole.save(content)
    return content.getvalue()


def surya_pods(mode, server_url, venv):
    """The manifest and the pods' variables of a `vllm` or a `vllm-ocr` fleet."""
    env = {"PODBAKE_SURYA_ACCEPT_LICENSE": "1"}
    if mode == "vllm":
        return VLLM, env | {"PODBAKE_VLLM_MODEL": SURYA, "PODBAKE_VLLM_SERVER_URL": server_url}
    env |= {"PODBAKE_DEFAULT_ENGINE": "surya", "PODBAKE_SURYA_VENV": str(venv)}
    return VLLM_OCR, env | {"PODBAKE_SURYA_SERVER_URL": server_url}


class ProcessProvider:
    poll_seconds = 0.5
    settle_seconds = 0.0

    def __init__(self, folder, *, cuts_long_requests=False):
        self.folder, self.cuts_long_requests = folder, cuts_long_requests
        self.processes, self.urls = {}, {}

    async def pods(self, prefix):
        return [
            Rented(name, name, self.urls[name], ended="" if process.poll() is None else "exited")
            for name, process in self.processes.items()
        ]

    async def create(self, launch):
        data, port = self.folder / launch.name, free_port()
        data.mkdir()
        (data / "manifest.json").write_text(launch.manifest.model_dump_json())
        env = {"PODBAKE_DATA": str(data), "PODBAKE_PORT": str(port), "HOME": str(data)}
        self.processes[launch.name] = subprocess.Popen(
            [sys.executable, "-c", _SERVE, data / "manifest.json"],
            env=os.environ | env | dict(launch.env),
        )
        self.urls[launch.name] = f"http://127.0.0.1:{port}"
        return Rented(launch.name, launch.name, self.urls[launch.name])

    async def terminate(self, pod_id):
        if process := self.processes.pop(pod_id, None):
            process.kill()
            await asyncio.to_thread(process.wait)

    async def close(self):
        for name in list(self.processes):
            await self.terminate(name)


@dataclass
class Gateway:
    http: httpx.AsyncClient
    store: Store
    provider: ProcessProvider
    sent: list = field(default_factory=list)  # each POST to a pod: its URL, and its body's size

    async def read(self, content, **form):
        return await self.http.post("/v1/ocr", files={"file": ("document", content)}, data=form)

    async def until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.store.fleet()
            await asyncio.sleep(0.02)


@asynccontextmanager
async def running_gateway(folder, manifest, *, pods, settings=None, poll=False, **options):
    folder.mkdir(exist_ok=True)
    store, provider = (
        Store(folder / "fleet.sqlite"),
        ProcessProvider(folder, cuts_long_requests=poll),
    )
    spec = make_spec({"image": "test", "min_pods": pods, **options})
    declare(store, "test", spec, "test", manifest, time.time())
    port, stop, to_pods = free_port(), asyncio.Event(), probe.pod_http()
    own = {"host": "127.0.0.1", "port": port, "api_token": TOKEN, "data": folder / "gateway"}
    http = httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": f"Bearer {TOKEN}"},
        timeout=600,
        trust_env=False,
        transport=httpx.AsyncHTTPTransport(retries=8),
    )
    gateway = Gateway(http, store, provider)

    async def count(request):
        if request.method == "POST":
            gateway.sent.append((request.url, int(request.headers["content-length"])))

    to_pods.event_hooks["request"].append(count)
    with mock.patch.object(probe, "pod_http", lambda: to_pods):
        settings_store = SettingsStore(own | (settings or {}))
        running = asyncio.create_task(operations.run(store, provider, settings_store, stop=stop))
        try:
            await gateway.until(lambda: store.healthy_count(time.time()) == pods or running.done())
            yield gateway
        finally:
            await http.aclose()
            stop.set()
            await running
            store.close()
