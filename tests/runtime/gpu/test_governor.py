import asyncio
import random

import pytest

from podbake.runtime.errors import TimedOut, Unavailable
from podbake.runtime.gpu import Governor
from podbake.runtime.settings.sections import GpuSettings
from tests.support.cards import GB, SimulatedCard
from tests.support.engines import until
from tests.support.fleet_sim import VirtualLoop

pytestmark = pytest.mark.anyio
TICK_S = 0.0005


@pytest.fixture
def anyio_backend():
    """Time passes only while every task waits, so each run is the same on any machine."""
    return "asyncio", {"loop_factory": VirtualLoop}


class Pod:
    """Tenants that take their memory inside a hold, and fail if it is taken in mid-page."""

    def __init__(self, sizes, **settings):
        self.card = SimulatedCard()
        self.governor = Governor(GpuSettings(poll_s=0.001, **settings), self.card)
        self.loads, self.reading = [], []
        self.tenants = {
            name: self.governor.register(name, size * GB, lambda name=name: self._unload(name))
            for name, size in sizes.items()
        }

    async def _unload(self, name):
        await asyncio.sleep(0)
        assert name not in self.reading, "evicted in mid-page"
        self.card.used.pop(name, None)

    async def read(self, name, finish=None, steps=1):
        async with self.governor.hold(self.tenants[name]):
            self.reading.append(name)
            try:
                await asyncio.sleep(0)
                if name not in self.card.used:
                    self.card.used[name] = self.tenants[name].vram
                    self.loads.append(name)
                self.card()
                for _ in range(steps):
                    await (finish.wait() if finish else asyncio.sleep(TICK_S))
            finally:
                self.reading.remove(name)

    async def begin(self, name):
        finish = asyncio.Event()
        page = asyncio.create_task(self.read(name, finish))
        await until(lambda: name in self.card.used and name in self.reading)
        return page, finish


async def test_the_least_recently_used_goes_and_returns_at_its_next_page():
    pod = Pod({"a": 10, "b": 10, "c": 10})
    for name in "abac":
        await pod.read(name)
    assert set(pod.card.used) == {"a", "c"}
    await pod.read("b")
    assert set(pod.card.used) == {"b", "c"}
    assert [t["evictions"] for t in pod.governor.status()["tenants"]] == [1, 1, 0]


async def test_an_idle_tenant_goes_before_a_busy_one():
    pod = Pod({"a": 10, "b": 10, "c": 10})
    page, finish = await pod.begin("a")
    await pod.read("b")
    await pod.read("c")
    assert set(pod.card.used) == {"a", "c"}
    finish.set()
    await page


async def test_a_busy_tenant_finishes_its_page_and_takes_no_more():
    pod = Pod({"a": 20, "b": 20})
    page, finish = await pod.begin("a")
    other = asyncio.create_task(pod.read("b"))
    await until(lambda: pod.tenants["a"].leaving)
    later = asyncio.create_task(pod.read("a"))
    await until(lambda: pod.tenants["a"].waiting)
    assert pod.loads == ["a"]
    finish.set()
    await asyncio.gather(page, other, later)
    assert pod.loads == ["a", "b", "a"]


async def test_waiting_pages_share_one_load():
    pod = Pod({"a": 20, "b": 20})
    await asyncio.gather(*(pod.read(name) for name in "ab" * 16))
    assert pod.loads == ["a", "b"]


async def test_memory_that_a_stranger_holds_counts():
    pod = Pod({"a": 6, "b": 6, "huge": 30})
    await pod.read("a")
    with pytest.raises(Unavailable, match=r"huge needs 30\.30 GB"):
        await pod.read("huge")
    assert "a" in pod.card.used, "nothing is evicted for what can never fit"
    pod.card.used["stranger"] = 14 * GB
    await pod.read("b")
    assert set(pod.card.used) == {"stranger", "b"}
    pod.card.used["stranger"] = 18 * GB
    with pytest.raises(Unavailable, match=r"6\.00 GB free of 24\.00 GB"):
        await pod.read("a")


async def test_another_workload_gets_memory_back():
    pod = Pod({"a": 8, "b": 8})
    await pod.read("a")
    await pod.read("b")
    release = pod.governor.release
    assert await release(4 * GB) == {"evicted": [], "free": 8 * GB, "satisfied": True}
    assert await release(12 * GB) == {"evicted": ["a"], "free": 16 * GB, "satisfied": True}
    assert await release(25 * GB) == {"evicted": ["b"], "free": 24 * GB, "satisfied": False}
    await pod.read("a")
    assert (await release())["evicted"] == ["a"]


async def test_a_page_that_never_ends_is_named_and_keeps_its_memory():
    pod = Pod({"a": 20, "b": 20}, drain_timeout_s=0.01)
    page, finish = await pod.begin("a")
    with pytest.raises(TimedOut, match="a holds GPU memory"):
        await pod.read("b")
    await pod.read("a")
    finish.set()
    await page
    assert pod.loads == ["a"]


async def test_pages_wait_from_the_upper_temperature_down_to_the_lower():
    pod = Pod({"a": 1}, pause_at_c=88, resume_at_c=80)
    pod.card.temperature_c = 87
    await pod.read("a")
    pod.card.temperature_c = 88
    page = asyncio.create_task(pod.read("a"))
    await until(lambda: pod.governor.status()["hot"])
    pod.card.temperature_c, readings = 81, pod.card.readings
    await until(lambda: pod.card.readings > readings + 5)
    assert not page.done()
    pod.card.temperature_c = 80
    await page
    pod.card.temperature_c = 87
    assert not pod.governor.status()["hot"]


async def test_without_a_card_nothing_waits_or_is_evicted():
    governor = Governor(GpuSettings(), lambda: None)
    async with governor.hold(governor.register("a", 99 * GB, pytest.fail)):
        assert (await governor.release())["evicted"] == []
    assert governor.status() == {"card": None, "hot": False, "tenants": []}


@pytest.mark.parametrize("seed", range(20))
async def test_random_pages_cancellations_and_releases_never_overfill_the_card(seed):
    chance = random.Random(seed)
    pod = Pod({"a": 14, "b": 14, "c": 7, "d": 3})
    tasks = []
    for _ in range(120):
        if chance.random() < 0.05:
            work = pod.governor.release(chance.choice([None, 12 * GB]))
        else:
            work = pod.read(chance.choice("abcd"), steps=chance.randrange(20))
        tasks.append(asyncio.create_task(work))
        for _ in range(chance.randrange(1, 6)):
            await asyncio.sleep(chance.choice([0, TICK_S]))
        if chance.random() < 0.15:
            chance.choice(tasks[-8:]).cancel()
    outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)
    assert [outcome for outcome in outcomes if isinstance(outcome, Exception)] == []
    assert len(pod.loads) > 4
