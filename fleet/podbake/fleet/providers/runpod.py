"""Pods rented from RunPod, through its REST API v2."""

import asyncio
import hashlib
import os
import re
import time
from typing import Any
from urllib.parse import quote

import httpx

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.manifest import ImageManifest
from podbake.core.progress import Progress
from podbake.fleet.providers.base import (
    CALL_SECONDS,
    POD_PORT,
    Launch,
    ProviderError,
    Refused,
    Rented,
)
from podbake.fleet.spec import FleetSpec
from podbake.images.contents import read_manifest
from podbake.images.launch import split_volume
from podbake.images.registry import parse_reference, pull

API_URL = "https://api.runpod.io"
POD_URL = f"https://{{id}}-{POD_PORT}.proxy.runpod.net"
_OPTIONS = ("cloud", "disk", "registry", "data-centers")
_ENDED = ("EXITED", "ERROR", "TERMINATED")
_DEFAULT_DISK_GB = 50
_NO_BALANCE_SECONDS = 600.0
_KEY_HINT = "Set RUNPOD_API_KEY to a key that may manage pods."


class RunPodProvider:
    # 720 listings an hour, of the 3,000 requests in the specification's example of a limit.
    poll_seconds = 5.0
    settle_seconds = 30.0
    cuts_long_requests = True

    def __init__(self, spec: FleetSpec, api_url: str = API_URL, pod_url: str = POD_URL) -> None:
        self._spec, self._pod_url = spec, pod_url
        self._placement = _placement(spec)
        key = os.environ.get("RUNPOD_API_KEY", "").strip()
        if not re.fullmatch(r"[!-~]+", key):
            raise InputError("RunPod needs an API key", _KEY_HINT)
        # The API names no account. A new key is known for the same one by the pods that it lists.
        fingerprint = hashlib.sha256(key.encode()).hexdigest()[:12]
        self.place = f"the RunPod account of the key whose SHA-256 begins {fingerprint}"
        self._http = httpx.AsyncClient(
            base_url=api_url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(CALL_SECONDS / 2, connect=10),
        )
        self._quiet_until = 0.0

    def resolve(self, progress: Progress) -> tuple[str, ImageManifest]:
        reference, cache = parse_reference(self._spec.image), Cache.default()
        with progress.step(f"Reading the manifest of {reference}"), cache.in_use():
            image = pull(reference, cache)
            return f"{reference.name}@{image.digest}", read_manifest(image)

    async def pods(self, prefix: str) -> list[Rented]:
        """From every page, or an error: a pod that is left out would be taken for gone."""
        ours: dict[str, Rented] = {}
        cursors: list[str] = []
        while True:
            query = {"cursor": cursors[-1]} if cursors else None
            reply = await self._request("GET", "/v2/pods", params=query)
            if reply.status_code != 200:
                raise _failure(reply)
            try:
                page = reply.json()
                listed = (pod for pod in page["pods"] if (pod["name"] or "").startswith(prefix))
                ours |= {pod["id"]: self._rented(pod) for pod in listed}
                paging = page.get("pagination") or {}
                if not paging.get("hasNextPage"):
                    return list(ours.values())
                if not paging["nextCursor"] or paging["nextCursor"] in cursors:
                    raise ValueError("the pages do not end")
                cursors.append(paging["nextCursor"])
            except (ValueError, KeyError, TypeError, AttributeError):
                # The reply holds every pod's environment, so none of it goes into a message.
                raise ProviderError("RunPod's list of pods cannot be understood") from None

    async def create(self, launch: Launch) -> Rented:
        body = {
            "name": launch.name,
            "image": launch.image,
            "ports": [f"{POD_PORT}/http"],
            "env": dict(launch.env),
            **self._placement,
        }
        refusals = []
        for gpu in self._spec.gpu:
            wanted = {"id": gpu, "count": 1, **_cuda_needed(launch.manifest)}
            reply = await self._request("POST", "/v2/pods", json=body | {"gpu": wanted})
            if reply.is_success:
                try:
                    return self._rented(reply.json())
                except (ValueError, KeyError, TypeError):
                    raise ProviderError("RunPod's reply to a create cannot be understood") from None
            # No capacity or a broken rule (nothing tells which), or a pool that is not allowed.
            if reply.status_code not in (400, 403):
                raise _failure(reply)
            refusals.append(f"{gpu}: {_detail(reply)}")
        raise Refused(f"RunPod rents none of the GPU types ({'; '.join(refusals)})")

    async def terminate(self, pod_id: str) -> None:
        reply = await self._request("DELETE", f"/v2/pods/{quote(pod_id, safe='')}")
        if not reply.is_success and reply.status_code != 404:
            raise _failure(reply)

    async def close(self) -> None:
        await self._http.aclose()

    def _rented(self, pod: dict[str, Any]) -> Rented:
        # The id becomes part of the host name that the pods' token is sent to.
        if not re.fullmatch(r"[A-Za-z0-9_-]+", pod["id"]):
            raise ValueError("not a pod's id")
        ended = f"RunPod reports {pod['status']}" if pod["status"] in _ENDED else ""
        url = self._pod_url.format(id=pod["id"])
        return Rented(pod["id"], pod["name"], url, float(pod.get("cost") or 0), ended)

    async def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """The limit is the account's, so a 429 quiets every call. Only a 429 is repeated here."""
        give_up = time.monotonic() + CALL_SECONDS / 3
        while True:
            pause = self._quiet_until - time.monotonic()
            if self._quiet_until > give_up:
                raise Refused("RunPod's rate limit is reached", wait=pause)
            if pause > 0:
                await asyncio.sleep(pause)
                continue
            try:
                reply = await self._http.request(method, path, **options)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                raise Refused(f"RunPod cannot be reached ({type(error).__name__})") from error
            except httpx.HTTPError as error:
                raise ProviderError(f"RunPod's reply was lost ({type(error).__name__})") from error
            if reply.status_code != 429:
                return reply
            asked = reply.headers.get("Retry-After", "").strip()
            pause = max(int(asked), 1) if asked.isdecimal() else self.poll_seconds
            self._quiet_until = max(self._quiet_until, time.monotonic() + pause)


def _detail(reply: httpx.Response) -> str:
    try:
        problem = reply.json()
        return str(problem.get("detail") or problem["title"])[:300]
    except (ValueError, KeyError, AttributeError):
        return reply.reason_phrase


def _failure(reply: httpx.Response) -> ProviderError:
    status = reply.status_code
    message = f"RunPod answers {status}: {_detail(reply)}"
    if status in (401, 403):
        return Refused(message, _KEY_HINT)
    if status == 402:
        return Refused(message, "Add credit to the account.", wait=_NO_BALANCE_SECONDS)
    if status == 422:
        return Refused(message, "Correct the options, and run `podbake fleet up` again.", wait=None)
    return Refused(message) if reply.is_client_error else ProviderError(message)


def _cuda_needed(manifest: ImageManifest) -> dict[str, str]:
    """A host whose driver is too old for the image would boot it, bill it, and fail."""
    majors = [
        int(wheel.version.partition(".")[0])
        for venv in manifest.venvs.values()
        for wheel in venv.wheels
        if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", wheel.name)
    ]
    return {"minCudaVersion": f"{max(majors)}.0"} if majors else {}


def _placement(spec: FleetSpec) -> dict[str, Any]:
    if not spec.gpu:
        raise InputError("RunPod needs a GPU type", 'Give --gpu "NVIDIA GeForce RTX 4090", say.')
    if spec.network:
        raise InputError("--network is Docker's", "Leave it out for RunPod.")
    options = {key.lower(): value.strip() for key, value in spec.option.items()}
    if unknown := sorted(options.keys() - _OPTIONS):
        raise InputError(f"--option {unknown[0]}: RunPod's are {', '.join(_OPTIONS)}")
    cloud, disk = options.get("cloud", "secure").upper(), options.get("disk", f"{_DEFAULT_DISK_GB}")
    if cloud not in ("SECURE", "COMMUNITY"):
        raise InputError(f"--option cloud={options['cloud']}: give secure or community")
    if not disk.isdecimal() or not int(disk):
        raise InputError(f"--option disk={disk}: give a whole number of gigabytes")
    placement: dict[str, Any] = {"cloud": cloud, "disk": int(disk)}
    if registry := options.get("registry"):
        placement["registry"] = registry
    if centers := options.get("data-centers"):
        placement["dataCenterIds"] = [center.strip() for center in centers.split(",")]
    if len(spec.volume) > 1:
        raise InputError("RunPod mounts one network volume on a pod", "Give --volume once.")
    if spec.volume:
        placement["mounts"] = {"network": [_mount(volume) for volume in spec.volume]}
    return placement


def _mount(volume: str) -> dict[str, str]:
    source, target, options = split_volume(volume)
    if options or not re.fullmatch(r"[\w-]+", source):
        raise InputError(f'--volume: "{volume}" is not a network volume\'s ID:/PATH')
    return {"volumeId": source, "path": target}
