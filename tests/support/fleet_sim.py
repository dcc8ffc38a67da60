"""A simulated cloud, and a clock that jumps, around the real controller and its real state file."""

import asyncio
import itertools
import random
import selectors
from dataclasses import dataclass, field
from unittest import mock

from podbake.core.manifest import BaseRecord, ImageManifest, VenvRecord, WheelRecord
from podbake.fleet.controller import Controller
from podbake.fleet.declaration import declare, withdraw
from podbake.fleet.providers.base import ProviderError, Refused, Rented
from podbake.fleet.spec import make_spec
from podbake.fleet.state import STARTING, Mode, Phase
from podbake.fleet.store import Store
from podbake.fleet.transitions import Health
from podbake.runtime.client import PodUnreachable
from podbake.runtime.errors import OcrError

EPOCH = 1_000_000.0
NEVER = float("inf")


def manifest_of(packages=None, **venvs):
    """manifest_of(main={"pillow": "13.0"}); a version may be followed by " HASH"."""

    def wheel(name, pin):
        version, _, sha256 = pin.partition(" ")
        sizes = {"size": 1, "download_size": 1, "layer": "", "filename": f"{name}.whl"}
        return WheelRecord(name=name, version=version, sha256=sha256 or version, **sizes)

    base = BaseRecord(
        source="debian:bookworm", layers=(), python="3.11", interpreter="", packages=packages or {}
    )
    records = {
        name: VenvRecord(path="", owner="test", wheels=[wheel(*pin) for pin in pins.items()])
        for name, pins in (venvs or {"main": {"pillow": "13.0"}}).items()
    }
    return ImageManifest(podbake="0", profile="test", base=base, venvs=records)


class _Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Goes straight to the next timer instead of waiting for it."""

    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def now():
    return EPOCH + asyncio.get_running_loop().time()


@dataclass
class Faults:
    """The chance of each, for a call or for a pod."""

    slow_boot: float = 0
    stuck_boot: float = 0
    crashed_boot: float = 0
    other_pins: float = 0
    refused_create: float = 0
    lost_request: float = 0
    lost_reply: float = 0
    failed_listing: float = 0
    hung_listing: float = 0
    failed_terminate: float = 0


@dataclass
class Machine:
    name: str
    listed_at: float
    ready_at: float
    exits_at: float = NEVER
    hung: bool = False  # listed as running, so adopting it looks fine and adds nothing
    other_pins: bool = False
    pages: int = 0

    def answers(self):
        return self.ready_at <= now() < self.exits_at and not self.hung


@dataclass
class Cloud:
    """A provider whose every call takes time, and which notes each rule that is broken."""

    rng: random.Random
    boot_seconds: float = 20
    faults: Faults = field(default_factory=Faults)
    ceiling: float = NEVER
    machines: dict = field(default_factory=dict)
    foreign: tuple = ("podbake-test-00000000-cafe0000", "podbake-test", "database")
    creates: list = field(default_factory=list)  # (time, name) of each request
    terminated: list = field(default_factory=list)
    verified: list = field(default_factory=list)
    broken: list = field(default_factory=list)
    poll_seconds = 2.0
    settle_seconds = 10.0
    cuts_long_requests = False

    def _chance(self, fault):
        return self.rng.random() < getattr(self.faults, fault)

    def _rented(self, name, ended=""):
        return Rented(f"id-{name}", name, f"sim://{name}", 0.6, ended)

    async def pods(self, prefix):
        await asyncio.sleep(300 if self._chance("hung_listing") else self.rng.uniform(0, 0.3))
        if self._chance("failed_listing"):
            raise ProviderError("the listing failed")
        listing = [
            self._rented(one.name, "exit status 1" if now() >= one.exits_at else "")
            for one in self.machines.values()
            if one.listed_at <= now()
        ]
        await asyncio.sleep(self.rng.uniform(0, 0.3))
        return listing + [self._rented(name) for name in self.foreign]

    async def create(self, launch):
        self.creates.append((now(), launch.name))
        if self._chance("refused_create"):
            raise Refused("no capacity")
        if self._chance("lost_request"):
            await asyncio.sleep(self.rng.choice([1, 300]))
            raise ProviderError("no reply")
        # Once sent, the request takes effect whatever becomes of its sender.
        asyncio.get_running_loop().call_later(0.5, self._start, launch.name)
        await asyncio.sleep(1)
        if self._chance("lost_reply"):
            raise ProviderError("no reply")
        return self._rented(launch.name)

    def _start(self, name):
        if name in self.machines or len(self.machines) >= self.ceiling:
            self.broken.append(f"{name} was rented twice, or over max-pods")
        boot = self.boot_seconds * (self.rng.uniform(1, 3) if self._chance("slow_boot") else 1)
        machine = Machine(name, now() + self.rng.uniform(0, 8), now() + boot)
        machine.other_pins = self._chance("other_pins")
        if self._chance("stuck_boot"):
            machine.ready_at = NEVER
        if self._chance("crashed_boot"):
            machine.exits_at = now() + boot / 2
        self.machines[name] = machine

    async def terminate(self, pod_id):
        name = pod_id.removeprefix("id-")
        if name in self.foreign:
            self.broken.append(f"{name} is not this fleet's")
        await asyncio.sleep(self.rng.uniform(0.1, 2))
        if self._chance("failed_terminate"):
            raise ProviderError("not terminated")
        if machine := self.machines.pop(name, None):
            self.terminated.append(machine)

    async def probe(self, pod, verify):
        if pod.name in self.foreign:
            self.broken.append(f"{pod.name} is not this fleet's")
        machine = self.machines.get(pod.name)
        await asyncio.sleep(10 if machine and machine.hung else 0.02)
        if verify:
            self.verified.append(pod.name)
        if not machine or not machine.answers():
            return Health("no answer")
        if verify and machine.other_pins:
            return Health(differences=("main/pillow is 12.0, not 13.0",), mode=Mode.PAGES)
        return Health(mode=Mode.PAGES if verify else None)

    async def read_page(self, pod, seconds=3):
        machine = self.machines.get(pod.name)
        if machine and machine.other_pins:
            self.broken.append(f"{pod.name} has other pins, and was sent a page")
        if machine:
            machine.pages += 1
            try:
                await asyncio.sleep(3600 if machine.hung else seconds)
            finally:
                machine.pages -= 1
        if not machine or not machine.answers() or pod.name not in self.machines:
            raise PodUnreachable("dropped")
        return pod.name


class _WatchedStore(Store):
    def __init__(self, path, world):
        super().__init__(path)
        self.world, self.last_beat = world, now()

    def put(self, pods):
        pods = list(pods)
        asks = any(pod.phase is Phase.CREATING and not self.pod(pod.name) for pod in pods)
        super().put(pods)
        if asks:
            fleet = self.fleet()
            if (
                sum(pod.phase in STARTING for pod in fleet.pods)
                > fleet.declared.spec.parallel_boots
            ):
                self.world.cloud.broken.append("too many boots at once")

    def beat(self, beat, used=()):
        super().beat(beat, used)
        self.world.longest_silence = max(self.world.longest_silence, beat.at - self.last_beat)
        self.last_beat = beat.at


class Running:
    """One controller's process."""

    def __init__(self, world):
        self.store = _WatchedStore(world.path, world)
        self.controller = Controller(self.store, world.cloud, world.cloud.probe, clock=now)
        self.balancer, self.passes, self.pages = self.controller.balancer, [], []
        run_pass = self.controller.run_pass

        async def recorded():
            plan = await run_pass()
            self.passes.append((plan, world.healthy()))
            return plan

        self.controller.run_pass = recorded
        self.task = asyncio.create_task(self.controller.run())
        self._cloud = world.cloud

    def send(self, pages, seconds=3):
        """Tasks that give the name of the pod that read each page, or the error."""

        async def page():
            try:
                return await self.balancer.run(lambda pod: self._cloud.read_page(pod, seconds))
            except OcrError as error:
                return error

        tasks = [asyncio.create_task(page()) for _ in range(pages)]
        self.pages += tasks
        return tasks

    async def stop(self, *, crash=False):
        if crash:
            self.store.close()  # nothing more is written, as after SIGKILL
        for task in (self.task, *self.pages):
            task.cancel()
        outcomes = await asyncio.gather(self.task, *self.pages, return_exceptions=True)
        self.store.close()
        assert not isinstance(outcomes[0], Exception), outcomes[0]


class World:
    def __init__(self, path, seed):
        self.path, self.rng = path, random.Random(seed)
        self.cloud = Cloud(self.rng)
        self.store = Store(path)
        self.running, self.longest_silence = [], 0.0

    def declare(self, **options):
        spec = make_spec({"image": "lite", **options})
        self.cloud.ceiling = spec.ceiling
        declare(self.store, "test", spec, "lite", manifest_of(), now())

    def start(self):
        self.running.append(Running(self))
        return self.running[-1]

    def healthy(self):
        return self.store.healthy_count(now())

    async def until(self, condition, within=600):
        """The seconds that it took."""
        began = now()
        while not condition():
            assert now() - began < within, self.store.fleet()
            await asyncio.sleep(0.25)
        return now() - began

    async def down(self):
        withdraw(self.store)
        await asyncio.wait_for(self.start().task, 600)


def simulate(folder, scenario, seed=0):
    """Run `await scenario(world)` on the jumping clock, and check the rules that always hold."""
    names = itertools.count(1)

    async def main():
        world = World(folder / f"fleet-{seed}.sqlite", seed)
        try:
            result = await scenario(world)
        finally:
            for one in world.running:
                await one.stop()
            world.store.close()
        assert world.cloud.broken == []
        assert world.longest_silence <= 2.001
        return result

    with (
        mock.patch("secrets.token_hex", lambda size: f"{next(names):0{2 * size}x}"),
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        return runner.run(main())


async def storm(world, seconds=240):
    """Every fault at once, then calm: the fleet must come back to its floor, and go down clean."""
    rng, cloud = world.rng, world.cloud
    floor = rng.randint(0, 6)
    ceiling = floor + rng.randint(0 if floor else 1, 3)
    limits = {"parallel_boots": rng.choice([2, 8]), "boot_timeout": 70, "idle_timeout": 15}
    world.declare(min_pods=floor, max_pods=ceiling, **limits)
    cloud.faults = Faults(*(rng.choice([0, 0.1, 0.3]) for _ in range(10)))
    controllers, end = [world.start(), world.start()], now() + seconds
    while now() < end:
        await asyncio.sleep(rng.expovariate(1 / 8))
        event, which = (
            rng.choice(["restart", "crash", "hang", "exit", "vanish", "pages"]),
            rng.randrange(2),
        )
        machine = rng.choice([*cloud.machines.values(), None])
        if event in ("restart", "crash"):
            for index in rng.choice([[which], [0, 1]]):
                await controllers[index].stop(crash=event == "crash")
                await asyncio.sleep(rng.choice([0, 0, 15]))
                controllers[index] = world.start()
        elif event == "pages":
            controllers[which].send(rng.randint(1, 60))
        elif machine and event == "hang":
            machine.hung = True
        elif machine and event == "exit":
            machine.exits_at = now()
        elif machine:
            del cloud.machines[machine.name]

    if rng.random() < 0.75:  # or else it goes down in the thick of it
        cloud.faults = Faults()

        def settled():
            fit = [one for one in cloud.machines.values() if one.answers() and not one.other_pins]
            done = all(page.done() for one in controllers for page in one.pages)
            return done and world.healthy() == len(fit) == len(cloud.machines) == floor

        await world.until(settled, within=1200)
    await world.down()
    await asyncio.sleep(5)
    assert cloud.machines == {}
    return len(cloud.creates)
