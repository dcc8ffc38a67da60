"""The real controller and state file, against a simulated cloud.

`simulate` also checks, in each of these, that max-pods and the limit on boots were never passed,
that no foreign pod was touched, and that no heartbeat was late.
"""

import asyncio
from itertools import pairwise

import pytest

from podbake.fleet.providers.base import Refused
from podbake.fleet.state import Lease, Phase
from podbake.fleet.status import report
from podbake.runtime.errors import PageFailed, Unavailable
from tests.support.fleet_sim import Faults, now, simulate, storm


def simulated(scenario):
    def test(tmp_path):
        simulate(tmp_path, scenario)

    return test


async def warm(world, pods, **options):
    world.declare(min_pods=pods, **options)
    running = world.start()
    await world.until(lambda: world.healthy() == pods)
    return running


@pytest.mark.parametrize("seed", range(3))
def test_storm(tmp_path, seed):
    assert simulate(tmp_path, storm, seed) > 0


@pytest.mark.slow
def test_more_storms(tmp_path):
    assert sum(simulate(tmp_path, storm, seed) for seed in range(3, 23)) > 100


@simulated
async def test_a_floor_of_8_is_warm_within_1_2_boot_times(world):
    world.declare(min_pods=8, parallel_boots=8)
    world.start()
    assert await world.until(lambda: world.healthy() == 8) <= 1.2 * world.cloud.boot_seconds
    assert len(world.cloud.creates) == 8


@simulated
async def test_the_limit_on_boots_makes_waves(world):
    world.declare(min_pods=6, parallel_boots=2)
    world.start()
    assert 3 <= await world.until(lambda: world.healthy() == 6) / world.cloud.boot_seconds <= 3.6


@simulated
async def test_two_controllers_fill_one_floor_and_leave_long_boots_alone(world):
    world.cloud.boot_seconds = 60
    world.declare(min_pods=4, max_pods=20)
    both = world.start(), world.start()
    await world.until(lambda: world.healthy() == 4)
    assert len(world.cloud.creates) == 4
    assert not any(plan.adopt or plan.changes for one in both for plan, _ in one.passes)


@pytest.mark.parametrize("crash", [False, True])
def test_11_orphans_are_adopted_in_one_pass(tmp_path, crash):
    async def scenario(world):
        first = await warm(world, 11, max_pods=30)
        await first.stop(crash=crash)
        second = world.start()
        await asyncio.sleep(15)
        adoptions = [(len(plan.adopt), plan.rent, n) for plan, n in second.passes if plan.adopt]
        assert adoptions == [(11, 0, 11)]
        assert len(world.cloud.creates) == 11

    simulate(tmp_path, scenario)


@simulated
async def test_adoption_stops_at_the_first_pod_that_adds_nothing(world):
    await (await warm(world, 5, max_pods=10)).stop()
    names = [pod.name for pod in world.store.fleet().pods]
    world.cloud.machines[names[2]].hung = True
    world.cloud.verified.clear()
    second = world.start()
    await world.until(lambda: second.passes)
    plan, healthy = second.passes[0]
    assert (len(plan.adopt), plan.rent, healthy) == (5, 0, 2)
    assert world.cloud.verified[:3] == names[:3]
    await world.until(lambda: world.healthy() == 5 and names[2] not in world.cloud.machines)
    assert len(world.cloud.creates) == 6


@simulated
async def test_no_more_than_the_deficit_is_adopted_and_the_rest_idle_out(world):
    await (await warm(world, 5)).stop()
    world.declare(min_pods=2, max_pods=5, idle_timeout=30)
    world.cloud.verified.clear()
    world.start()
    await world.until(lambda: len(world.cloud.machines) == 2, within=45)
    assert (len(world.cloud.verified), world.healthy(), len(world.cloud.creates)) == (2, 2, 5)


@simulated
async def test_a_pod_that_booted_unwatched_is_not_lost_to_its_deadline(world):
    world.declare(min_pods=3, boot_timeout=30)
    first = world.start()
    await world.until(lambda: world.cloud.creates)
    await first.stop(crash=True)  # before any reply came
    await asyncio.sleep(500)
    world.start()
    await world.until(lambda: world.healthy() == 3, within=5)
    assert (len(world.cloud.creates), world.cloud.terminated) == (3, [])


@simulated
async def test_a_create_whose_reply_was_lost_is_found_by_name(world):
    world.cloud.faults = Faults(lost_reply=1)
    await warm(world, 4, max_pods=10)
    assert len(world.cloud.creates) == 4


@simulated
async def test_a_failed_listing_is_not_an_empty_fleet(world):
    running = await warm(world, 3, max_pods=10)
    world.cloud.faults = Faults(failed_listing=1)
    await asyncio.sleep(3)
    world.store.put_lease(Lease("client", 5, now() + 600))
    await asyncio.sleep(30)
    assert (len(running.balancer.pods), len(world.cloud.creates)) == (3, 3)
    assert report(world.store, now())["listing_fault"] == "the listing failed"
    world.cloud.faults = Faults()
    await world.until(lambda: world.healthy() == 5)
    assert report(world.store, now())["listing_fault"] is None


@simulated
async def test_a_boot_past_its_deadline_is_terminated_and_failures_back_off(world):
    world.cloud.faults = Faults(stuck_boot=1)
    world.declare(min_pods=2, max_pods=4, boot_timeout=10)
    world.start()
    await world.until(lambda: len(world.cloud.creates) == 10)
    starts = [at for at, _ in world.cloud.creates[::2]]
    pauses = [after - before - 10 for before, after in pairwise(starts)]
    assert pauses == pytest.approx([6, 11, 21, 41], abs=1)
    assert len(world.cloud.terminated) == 8
    assert report(world.store, now())["lost_pods"][0]["fault"] == "not ready after 10 s: no answer"


@simulated
async def test_a_malformed_create_is_not_repeated_until_declared_again(world):
    create, asked = world.cloud.create, []

    async def malformed(launch):
        asked.append(launch)
        raise Refused("422: bad disk", wait=None)

    world.cloud.create = malformed
    world.declare(min_pods=1)
    (page,) = world.start().send(1)
    await asyncio.sleep(40)
    assert len(asked) == 1
    assert isinstance(page.result(), Unavailable) and "422: bad disk" in page.result().message
    world.cloud.create = create
    world.declare(min_pods=1)
    await world.until(lambda: world.healthy() == 1, within=30)


@simulated
async def test_a_pod_with_other_pins_gets_no_traffic_and_is_replaced(world):
    await (await warm(world, 2, max_pods=3)).stop()
    odd = next(iter(world.cloud.machines.values()))
    odd.other_pins = True
    running = world.start()
    assert odd.name not in await asyncio.gather(*running.send(4))
    await world.until(lambda: world.healthy() == 2)
    described = report(world.store, now())["pods"][0]
    assert described["state"] == "mismatched"
    assert described["fault"] == "other pins: main/pillow is 12.0, not 13.0"


@simulated
async def test_a_lease_raises_the_floor_until_it_expires(world):
    await warm(world, 1, max_pods=4, idle_timeout=5)
    world.store.put_lease(Lease("nightly", 3, now() + 40))
    await world.until(lambda: world.healthy() == 3, within=25)
    assert await world.until(lambda: len(world.cloud.machines) == 1) > 15


@simulated
async def test_queued_pages_raise_the_fleet_from_nothing_and_it_falls_again(world):
    world.declare(min_pods=0, max_pods=3, idle_timeout=5)
    running = world.start()
    await asyncio.sleep(5)
    assert world.cloud.creates == []
    assert len(set(await asyncio.gather(*running.send(40)))) == 3
    await world.until(lambda: not world.cloud.machines, within=20)


@simulated
async def test_a_drain_waits_for_the_pages_of_a_siblings_gateway(world):
    await warm(world, 2, max_pods=2)
    sibling = world.start()
    pages = sibling.send(2, seconds=30)
    await asyncio.sleep(3)
    world.declare(min_pods=1, max_pods=1)
    await world.until(lambda: Phase.DRAINING in {pod.phase for pod in world.store.fleet().pods})
    assert len(set(await asyncio.gather(*pages))) == 2
    await world.until(lambda: len(world.cloud.machines) == 1, within=10)


@simulated
async def test_pages_go_to_the_least_busy_pods_and_leave_one_that_hangs(world):
    running = await warm(world, 3)
    await asyncio.sleep(1)
    hung = next(iter(world.cloud.machines.values()))
    hung.hung = True
    pages = running.send(6)
    await asyncio.sleep(1)
    assert [machine.pages for machine in world.cloud.machines.values()] == [2, 2, 2]
    await world.until(lambda: all(page.done() for page in pages), within=100)
    assert {page.result() for page in pages} <= world.cloud.machines.keys() - {hung.name}


@simulated
async def test_a_page_that_kills_its_pods_is_given_up(world):
    running = await warm(world, 5)
    await asyncio.sleep(1)

    async def poison(pod):
        world.cloud.machines[pod.name].exits_at = now()
        await world.cloud.read_page(pod, 0.1)

    with pytest.raises(PageFailed, match="3 pods were lost"):
        await running.balancer.run(poison)
    assert sum(machine.answers() for machine in world.cloud.machines.values()) == 2


@simulated
async def test_down_waits_for_creates_that_a_dead_controller_sent(world):
    world.declare(min_pods=4)
    first = world.start()
    await world.until(lambda: world.cloud.creates)
    await first.stop(crash=True)
    await world.down()
    assert (len(world.cloud.terminated), world.cloud.machines) == (4, {})
    assert report(world.store, now())["cost"] > 0
