import asyncio
import os
import resource
import signal
import zlib
from pathlib import Path

import pytest
from PIL import Image

from podbake.runtime.engines.base import WorkerSpec
from podbake.runtime.engines.pool import WorkerPool
from podbake.runtime.engines.resident import to_page
from podbake.runtime.errors import PageFailed, Unavailable
from podbake.runtime.gpu import Card, Governor
from podbake.runtime.settings.sections import GpuSettings
from tests.support.engines import alive, until

pytestmark = pytest.mark.anyio

PAGE = Image.new("L", (8, 8))
SCRIPTED = str(Path(__file__).with_name("scripted_worker.py"))
GB = 10**9


@pytest.fixture
async def pool(no_process_left):
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    made = []

    def make(governor=None, name="scripted", **spec):
        governor = governor or Governor(GpuSettings(), lambda: None)
        made.append(WorkerPool(WorkerSpec(name, SCRIPTED, **spec), governor))
        return made[-1]

    yield make
    for each in made:
        await each.close()


@pytest.fixture
def gate(tmp_path):
    """Pages sent with `gate.options` stay in their worker until `gate.open()`."""

    class Gate:
        options = {"began": str(tmp_path / "began"), "after": str(tmp_path / "go")}  # noqa: RUF012
        open = (tmp_path / "go").touch

        async def entered(self, count=1):
            await until(lambda: len(os.listdir(tmp_path / "began")) >= count)
            return [int(name) for name in os.listdir(tmp_path / "began")]

    (tmp_path / "began").mkdir()
    return Gate()


async def test_one_resident_worker_gets_pixels_and_text_whole_whatever_it_prints(pool, monkeypatch):
    monkeypatch.setenv("LC_ALL", "POSIX")
    monkeypatch.setenv("PODBAKE_API_TOKEN", "secret")
    workers = pool(instances=4)
    colour = Image.effect_noise((1001, 700), 60).convert("RGB")
    first = await workers.run(colour, {"noise": True, "echo": "così ελληνικά"})
    assert first["seen"] == ["RGB", 1001, 700, zlib.crc32(colour.tobytes())]
    assert first["echo"] == "così ελληνικά"

    with pytest.raises(PageFailed, match="RuntimeError: operator nms"):
        await workers.run(PAGE, {"raise": True})
    last = await workers.run(PAGE, {"names": ["PODBAKE_API_TOKEN"]})
    assert last["environment"] == {"PODBAKE_API_TOKEN": None}
    assert workers.describe()["pids"] == [first["pid"]] == [last["pid"]]
    assert os.getpgid(last["pid"]) == last["pid"]


async def test_workers_are_added_as_pages_queue_up_to_the_limit(pool, gate):
    workers = pool(instances=2)
    pages = asyncio.gather(*(workers.run(PAGE, gate.options | {"echo": n}) for n in range(6)))
    await gate.entered(2)
    assert workers.describe()["pages"] == 6
    gate.open()
    results = await pages
    assert [result["echo"] for result in results] == list(range(6))
    assert len({result["pid"] for result in results}) == 2


async def test_a_worker_with_lanes_answers_out_of_order(pool, gate):
    workers = pool(lanes=2)
    slow = asyncio.create_task(workers.run(PAGE, gate.options | {"echo": "slow"}))
    [pid] = await gate.entered()
    assert (await workers.run(PAGE, {}))["pid"] == pid
    gate.open()
    assert (await slow)["echo"] == "slow"


async def test_a_worker_killed_in_mid_page_is_replaced_and_its_helper_ends(pool, gate, tmp_path):
    workers = pool()
    page = asyncio.create_task(workers.run(PAGE, gate.options | {"helper": tmp_path / "helper"}))
    [pid] = await gate.entered()
    helper = int((tmp_path / "helper").read_text())
    os.kill(pid, signal.SIGKILL)
    await gate.entered(2)
    gate.open()
    assert (await page)["pid"] != pid
    await until(lambda: not alive(helper) and workers.describe()["restarts"] == 1)


async def test_a_page_that_kills_every_worker_fails_alone_after_two(pool, tmp_path):
    workers = pool(config={"loads": tmp_path / "loads"})
    with pytest.raises(PageFailed, match=r"(?s)Two workers died.*SIGABRT.*scripted_worker"):
        await workers.run(PAGE, {"crash": True})
    assert len((tmp_path / "loads").read_text().split()) == 2
    assert (await workers.run(PAGE, {"echo": 1}))["echo"] == 1


async def test_a_hung_page_meets_its_deadline_and_its_worker_is_replaced(pool, gate):
    workers = pool(page_timeout=0.2)
    with pytest.raises(PageFailed, match=r"within 0\.2 s"):
        await workers.run(PAGE, gate.options)
    await until(lambda: not workers.describe()["pids"])
    await workers.load()
    assert workers.describe()["state"] == "ready"
    assert workers.describe()["restarts"] == 1


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"config": {"cannot_infer": True}}, "failed to load: RuntimeError: operator nms"),
        ({"config": {"die_loading": True}}, "(?s)exited with status 3.*the driver is too old"),
        ({"config": {"load_after": "/absent"}, "load_timeout": 0.1}, "did not load within 0.1 s"),
        ({"venv": Path("/absent")}, "cannot start /absent/bin/python"),
    ],
)
async def test_an_engine_that_cannot_predict_is_unavailable_to_every_page(pool, spec, said):
    workers = pool(instances=2, **spec)
    with pytest.raises(Unavailable, match=said):
        other = asyncio.create_task(workers.run(PAGE, {}))
        await workers.load()
    with pytest.raises(Unavailable, match=said):
        await other
    assert workers.describe()["state"] == "failed"


async def test_pages_go_on_when_a_further_worker_cannot_load(pool, gate, tmp_path, caplog):
    workers = pool(instances=2, config={"loads": tmp_path / "loads", "most_loads": 1})
    pages = asyncio.gather(*(workers.run(PAGE, gate.options) for _ in range(3)))
    await until(lambda: "no room for another" in caplog.text)
    gate.open()
    assert len({result["pid"] for result in await pages}) == 1
    assert len((tmp_path / "loads").read_text().split()) == 2


async def test_a_caller_that_leaves_frees_its_place_and_tells_the_worker(pool, gate):
    workers = pool()
    options = gate.options | {"stoppable": True}
    running = asyncio.create_task(workers.run(PAGE, options))
    [pid] = await gate.entered()
    queued = asyncio.create_task(workers.run(PAGE, {"crash": True}))
    await until(lambda: workers.describe()["pages"] == 2)
    queued.cancel()
    running.cancel()
    result = await workers.run(PAGE, {"echo": "mine"})
    assert (result["echo"], result["pid"]) == ("mine", pid)


async def test_closing_finishes_the_pages_in_hand_but_not_abandoned_ones(pool, gate):
    workers = pool(lanes=2)
    abandoned = asyncio.create_task(workers.run(PAGE, {"after": "/absent"}))
    wanted = asyncio.create_task(workers.run(PAGE, gate.options))
    [pid] = await gate.entered()
    abandoned.cancel()
    closing = asyncio.create_task(workers.close())
    await asyncio.sleep(0)
    with pytest.raises(Unavailable, match="shutting down"):
        await workers.run(PAGE, {})
    gate.open()
    await closing
    assert (await wanted)["pid"] == pid
    assert not alive(pid)


async def test_the_governor_evicts_a_pool_between_pages_and_it_returns(pool, gate):
    card = Card(**dict.fromkeys(Card.__dataclass_fields__) | {"total": 4 * GB, "free": 4 * GB})
    governor = Governor(GpuSettings(), lambda: card)
    first, second = (pool(governor, name, vram=3 * GB) for name in ("first", "second"))
    reading = asyncio.create_task(first.run(PAGE, gate.options))
    [pid] = await gate.entered()
    assert first.describe()["vram"] == 3 * GB
    waiting = asyncio.create_task(second.run(PAGE, {}))
    await until(lambda: first._tenant.leaving)
    assert second.describe()["state"] == "idle"
    gate.open()
    assert (await reading)["pid"] == pid
    await waiting
    assert not alive(pid)
    assert (await first.run(PAGE, {}))["pid"] != pid
    assert [t["name"] for t in governor.status()["tenants"] if t["resident"]] == ["first"]
    assert first.describe()["restarts"] == 0


@pytest.mark.parametrize("result", [{}, {"rows": []}, {"lines": ["text"]}, {"lines": None}])
def test_a_result_of_an_unknown_shape_is_an_error_and_not_an_empty_page(result):
    with pytest.raises(PageFailed):
        to_page("scripted", result, PAGE, 0)
