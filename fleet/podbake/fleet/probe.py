"""Asking a pod whether it is ready, and whether it runs the fleet's image."""

from collections.abc import Iterator
from dataclasses import dataclass

import httpx

from podbake.core.errors import PodbakeError
from podbake.core.manifest import ImageManifest
from podbake.fleet.state import Mode, Pod
from podbake.fleet.store import Store
from podbake.fleet.transitions import Health
from podbake.runtime.client import PodClient

_DIFFERENCES_SHOWN = 20


def pod_http() -> httpx.AsyncClient:
    """Pods elsewhere are reached through the environment's proxy; those on loopback never."""
    return httpx.AsyncClient(
        mounts={"all://127.0.0.1": None},
        timeout=httpx.Timeout(900, connect=10, pool=None),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
    )


def mode_of(manifest: ImageManifest) -> Mode:
    """A pod that has vLLM and nothing to read a page with only serves the model."""
    reads = manifest.venvs.keys() - {"main", "vllm"} or "tesseract-ocr" in manifest.base.packages
    return Mode.MODEL if "vllm" in manifest.venvs and not reads else Mode.PAGES


def pin_differences(expected: ImageManifest, actual: ImageManifest | None) -> tuple[str, ...]:
    if actual is None:
        return ("it has no manifest",)
    lines = list(_differences(expected.pins(), actual.pins()))
    more = len(lines) - _DIFFERENCES_SHOWN
    return (*lines[:_DIFFERENCES_SHOWN], *([f"and {more} more"] if more > 0 else []))


def _differences(
    expected: dict[str, dict[str, str]], actual: dict[str, dict[str, str]]
) -> Iterator[str]:
    for venv in sorted(expected.keys() | actual.keys()):
        if venv not in actual or venv not in expected:
            yield f"venv {venv} is " + ("extra" if venv in actual else "missing")
            continue
        for package in sorted(expected[venv].keys() | actual[venv].keys()):
            want, have = (pins[venv].get(package, "absent") for pins in (expected, actual))
            if want.split()[0] != have.split()[0]:
                yield f"{venv}/{package} is {have.split()[0]}, not {want.split()[0]}"
            elif want != have:
                yield f"{venv}/{package} {have.split()[0]} is another wheel"


async def knows_token(pod: Pod, token: str) -> bool:
    """Whether one of this fleet's pods is running at that pod's address."""
    async with pod_http() as http:
        try:
            return await PodClient(pod.url, token, http=http).manifest() is not None
        except (PodbakeError, httpx.HTTPError):
            return False


@dataclass(frozen=True)
class HttpProbe:
    store: Store
    http: httpx.AsyncClient

    async def __call__(self, pod: Pod, verify: bool) -> Health:
        client = PodClient(pod.url, self.store.declared().token, http=self.http)
        try:
            why = await client.why_not_ready()
        except (PodbakeError, httpx.HTTPError) as error:
            return Health(f"no answer ({type(error.__cause__ or error).__name__})")
        if why or not verify:
            return Health(why[:500])
        try:
            manifest = await client.manifest()
        except (PodbakeError, httpx.HTTPError) as error:
            return Health(f"its manifest cannot be read: {error}")
        differences = pin_differences(self.store.manifest(), manifest)
        return Health(differences=differences, mode=mode_of(manifest) if manifest else None)
