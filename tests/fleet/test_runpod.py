"""The RunPod provider, against a server on loopback that follows the API's specification."""

import asyncio
import time

import pytest

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import MANIFEST_PATH
from podbake.core.progress import SILENT
from podbake.fleet.controller import Controller
from podbake.fleet.declaration import declare
from podbake.fleet.operations import take_down
from podbake.fleet.probe import HttpProbe, pod_http
from podbake.fleet.providers.base import Launch, ProviderError, Refused
from podbake.fleet.providers.runpod import RunPodProvider
from podbake.fleet.spec import make_spec
from podbake.fleet.status import report
from podbake.fleet.store import Store
from podbake.images.registry import push
from tests.support.fleet_sim import manifest_of
from tests.support.layers import image_of, layer_of
from tests.support.registry import registry_server
from tests.support.runpod_server import KEY, RunPodServer

MANIFEST = manifest_of(vllm={"vllm": "0.27.1", "nvidia-cuda-runtime": "13.0.96"})
LAUNCH = Launch("ours-1", "registry.example/vllm@sha256:0", MANIFEST, {"HF_TOKEN": "hidden"})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with RunPodServer(MANIFEST) as running:
        yield running


def spec_of(**options):
    return make_spec({"image": "vllm", "provider": "RunPod", "gpu": ["A40"], **options})


def provider_of(server, **options):
    provider = RunPodProvider(spec_of(**options), server.url, server.pod_url)
    provider.poll_seconds, provider.settle_seconds = 0.05, 60
    return provider


def call(server, method, argument, **options):
    async def calling():
        provider = provider_of(server, **options)
        try:
            return await getattr(provider, method)(argument)
        finally:
            await provider.close()

    return asyncio.run(calling())


def test_a_create_tries_each_gpu_type_in_turn(server):
    server.forbidden = {"H100"}
    option = {"Cloud": "Community", "disk": "80", "registry": "r1", "data-centers": "EU-1, EU-2"}
    gpus = ["H100", "L4", "A40", "A100"]
    rented = call(server, "create", LAUNCH, gpu=gpus, option=option, volume=["v1:/cache"])
    assert (rented.name, rented.hourly_cost) == ("ours-1", 0.44)
    assert [body["gpu"]["id"] for _, _, body in server.requests] == gpus[:3]
    assert server.requests[-1][2] == {
        "name": "ours-1",
        "image": LAUNCH.image,
        "gpu": {"id": "A40", "count": 1, "minCudaVersion": "13.0"},
        "cloud": "COMMUNITY",
        "disk": 80,
        "ports": ["8000/http"],
        "env": {"HF_TOKEN": "hidden"},
        "registry": "r1",
        "dataCenterIds": ["EU-1", "EU-2"],
        "mounts": {"network": [{"volumeId": "v1", "path": "/cache"}]},
    }


@pytest.mark.parametrize(
    ("faults", "kind", "wait"),
    [
        ([(400, "No capacity"), (403, "Not allowed")], Refused, 0),
        ([(402, "No balance")], Refused, 600),
        ([(422, "Malformed")], Refused, None),
        ([(401, "Bad key")], Refused, 0),
        ([(429, "Daily limit", ("Retry-After", 3600))], Refused, pytest.approx(3600, abs=60)),
        ([(503, "Try later")], ProviderError, "in doubt"),
        ([(201, {"id": "a.example/x", "name": "n", "status": ""})], ProviderError, "in doubt"),
        (["lost"], ProviderError, "in doubt"),
    ],
)
def test_a_failed_create_is_not_repeated(server, faults, kind, wait):
    server.faults["POST"] = list(faults)
    with pytest.raises(ProviderError) as failure:
        call(server, "create", LAUNCH, gpu=["A40", "L4"])
    assert type(failure.value) is kind
    assert getattr(failure.value, "wait", "in doubt") == wait
    assert len(server.requests) == len(faults)


def test_a_rate_limit_is_waited_out(server):
    server.faults["POST"] = [(429, "Slow down", ("Retry-After", 1))]
    began = time.monotonic()
    assert call(server, "create", LAUNCH).id in server.pods
    assert time.monotonic() - began >= 1


def test_after_a_429_every_call_keeps_quiet(server):
    server.limited_until = time.monotonic() + 3600

    async def calls():
        provider = provider_of(server)
        for one in (provider.pods("ours-"), provider.create(LAUNCH), provider.terminate("pod0")):
            with pytest.raises(Refused, match="rate limit"):
                await one
        await provider.close()

    asyncio.run(calls())
    assert server.over_limit == 1


def test_a_listing_holds_only_our_pods_and_says_which_have_ended(server):
    server.add("ours-1")
    server.add("ours-2", status="EXITED", cost=None)
    server.add("theirs")
    listed = [(pod.name, pod.ended) for pod in call(server, "pods", "ours-")]
    assert listed == [("ours-1", ""), ("ours-2", "RunPod reports EXITED")]


@pytest.mark.parametrize(
    "fault", ["lost", (500, "Oops"), (200, []), (200, {"pods": [{"env": {"KEY": "hidden"}}]})]
)
def test_a_failed_listing_raises_and_quotes_no_environment(server, fault):
    server.faults["GET"] = [fault]
    with pytest.raises(ProviderError) as failure:
        call(server, "pods", "ours-")
    assert "hidden" not in failure.value.message


def test_terminating_twice_is_fine_but_a_conflict_is_not(server):
    pod = server.add("ours-1")["id"]
    server.faults["DELETE"] = [(409, "Not now")]
    with pytest.raises(ProviderError, match="409: Not now"):
        call(server, "terminate", pod)
    assert [call(server, "terminate", pod) for _ in range(2)] == [None, None]
    assert server.pods == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": []}, "needs a GPU type"),
        ({"network": "host"}, "--network is Docker's"),
        ({"option": {"disc": "5"}}, "--option disc"),
        ({"option": {"disk": "50GB"}}, "whole number"),
        ({"option": {"cloud": "cheap"}}, "secure or community"),
        ({"volume": ["/srv:/cache"]}, "ID:/PATH"),
        ({"volume": ["v1:/cache", "v2:/data"]}, "one network volume"),
    ],
)
def test_bad_options_are_refused_before_any_request(server, options, message):
    with pytest.raises(InputError, match=message):
        provider_of(server, **options)


def test_a_listing_is_followed_to_its_last_page(server):
    server.page_size = 2
    for name in ("ours-1", "other-1", "other-2", "other-3", "ours-2"):
        server.add(name)
    assert [pod.name for pod in call(server, "pods", "ours-")] == ["ours-1", "ours-2"]
    assert len(server.requests) == 3


def page_before(cursor):
    return 200, {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": cursor}}


@pytest.mark.parametrize("second", [(503, "Try later"), page_before(None), page_before("a")])
def test_part_of_a_listing_is_never_taken_for_the_whole(server, second):
    server.faults["GET"] = [page_before("a"), second]
    with pytest.raises(ProviderError):
        call(server, "pods", "ours-")
    assert len(server.requests) == 2


def test_the_key_is_required(server, monkeypatch):
    monkeypatch.delenv("RUNPOD_API_KEY")
    with pytest.raises(InputError, match="API key"):
        provider_of(server)


def test_a_fleet_goes_up_through_faults_and_comes_down_clean(server, tmp_path):
    theirs = server.add("podbake-test-00000000-00000000", status="RUNNING")
    server.faults = {"POST": ["lost", "lost"], "GET": [(500, "Oops")], "DELETE": ["lost"]}
    store = Store(tmp_path / "fleet.sqlite")
    declare(store, "test", spec_of(min_pods=3, max_pods=9), "vllm", MANIFEST, time.time())

    async def keep_until(condition):
        provider = provider_of(server)
        async with pod_http() as http, asyncio.timeout(120):
            running = asyncio.create_task(Controller(store, provider, HttpProbe(store, http)).run())
            while not condition(status := report(store, time.time())):
                await asyncio.sleep(0.02)
            running.cancel()
            await asyncio.wait([running])
        await provider.close()
        return status

    assert asyncio.run(keep_until(lambda status: status["ready"] == 3))["hourly_cost"] == 1.32
    assert [method for method, _, _ in server.requests].count("POST") == 3

    older = manifest_of(vllm={"vllm": "0.26.0", "nvidia-cuda-runtime": "13.0.96"})
    server.other_images[store.fleet().pods[0].id] = older
    first, *_ = asyncio.run(keep_until(lambda status: status["ready"] == 3))["pods"]
    assert first["state"] == "mismatched"
    assert first["fault"] == "other pins: vllm/vllm is 0.26.0, not 0.27.1"

    asyncio.run(take_down(store, provider_of(server)))
    assert list(server.pods) == [theirs["id"]]


def test_down_fails_if_it_cannot_tell_that_nothing_is_rented(server, tmp_path):
    store = Store(tmp_path / "fleet.sqlite")
    declare(store, "test", spec_of(), "vllm", MANIFEST, time.time())
    server.faults["GET"] = [(500, "Oops")] * 1000
    with pytest.raises(PodbakeError, match="may still be rented"):
        asyncio.run(take_down(store, provider_of(server), seconds=0.2))


@pytest.mark.image
def test_the_image_is_rented_by_digest(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PODBAKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    image = image_of([layer_of({MANIFEST_PATH[1:]: MANIFEST.model_dump_json()})])
    with registry_server(tmp_path / "registry") as registry:
        name = f"127.0.0.1:{registry.port}/vllm"
        push(image, f"{name}:1", Cache(tmp_path / "pushing"), SILENT, None)
        reference, manifest = provider_of(server, image=f"{name}:1").resolve(SILENT)
    assert (reference, manifest) == (f"{name}@{image.digest}", MANIFEST)
