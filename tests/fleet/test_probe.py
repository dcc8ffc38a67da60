"""What the probe says of a pod that is not ready."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest

from podbake.fleet.probe import HttpProbe, pod_http
from podbake.fleet.providers.base import Launch
from podbake.fleet.state import Phase, Pod
from tests.support.fleet_pods import LITE, ProcessProvider

STORE = SimpleNamespace(declared=lambda: SimpleNamespace(token="pods-token"))
UNAVAILABLE = {"ok": False, "state": "unavailable"}


async def fault_of(url, http):
    return (await HttpProbe(STORE, http)(Pod("a", Phase.BOOTING, "me", 0, 0, url=url), False)).fault


@pytest.mark.parametrize(
    ("replies", "fault"),
    [
        ({"/readyz": (200, {"ok": True, "state": "ready"})}, ""),
        ({"/readyz": (503, {"ok": False, "state": "loading"})}, "loading"),
        ({"/readyz": (503, UNAVAILABLE | {"reason": "x" * 900})}, "x" * 500),
        ({"/readyz": (502, "a proxy's page")}, "/readyz answers 502"),
        ({"/readyz": (503, UNAVAILABLE), "/boot": (401, {})}, "unavailable"),
        # Version 0.1.0 gives no reason.
        (
            {
                "/readyz": (503, UNAVAILABLE),
                "/boot": (200, {"phases": ["started", "warning: not ready: no weights"]}),
            },
            "no weights",
        ),
        ({}, "no answer (ConnectError)"),
    ],
    ids=["ready", "loading", "reason", "proxy", "no log", "older pod", "dead"],
)
def test_each_answer(replies, fault):
    def answer(request):
        if request.url.path not in replies:
            raise httpx.ConnectError("refused")
        status, body = replies[request.url.path]
        return httpx.Response(status, json=body)

    http = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    assert asyncio.run(fault_of("http://pod.test", http)) == fault


@pytest.mark.slow
def test_a_real_pod_gives_its_reason_in_one_request(tmp_path):
    env = {"PODBAKE_API_TOKEN": "pods-token", "PODBAKE_TESSERACT_ENABLED": "false"}
    provider, asked = ProcessProvider(tmp_path), set()

    async def note(request):
        asked.add(request.url.path)

    async def scenario():
        url = (await provider.create(Launch("a", "lite", LITE, env))).url
        try:
            async with pod_http() as http, asyncio.timeout(300):
                http.event_hooks["request"].append(note)
                while (fault := await fault_of(url, http)).startswith(("no answer", "loading")):
                    await asyncio.sleep(0.05)
                return fault
        finally:
            await provider.close()

    assert "tesseract" in asyncio.run(scenario())
    assert asked == {"/readyz"}
