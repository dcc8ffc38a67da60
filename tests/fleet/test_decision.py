from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podbake.fleet.decision import Plan, Target, decide, target
from podbake.fleet.probe import mode_of, pin_differences
from podbake.fleet.providers.base import Rented
from podbake.fleet.spec import make_spec
from podbake.fleet.state import (
    STARTING,
    Declaration,
    Fleet,
    Heartbeat,
    Lease,
    Mode,
    Phase,
    Pod,
    Traffic,
)
from podbake.fleet.transitions import Health, after_probe, reconcile
from tests.support.fleet_sim import manifest_of

NOW = 10_000.0


def pod(name, phase=Phase.READY, owner="me", **fields):
    return Pod(f"ours-{name}", phase, owner, **{"created": 0, "since": 0} | fields)


def fleet(*pods, traffic=None, leases=(), last_page=0, **options):
    declared = Declaration(make_spec({"image": "lite", **options}), "ours-", "token", "lite", 4)
    beats = Heartbeat("me", NOW, traffic or Traffic()), Heartbeat("sibling", NOW - 2)
    return Fleet(declared, pods, (*beats, Heartbeat("dead", NOW - 11)), leases, last_page=last_page)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, Target(2, "min-pods")),
        ({"keep_warm": 3, "last_page": NOW - 1799}, Target(3, "keep-warm")),
        ({"keep_warm": 3, "last_page": NOW - 1800}, Target(2, "min-pods")),
        ({"leases": (Lease("a", 4, NOW + 1), Lease("b", 3, NOW + 1))}, Target(4, "lease a")),
        ({"leases": (Lease("a", 4, NOW),)}, Target(2, "min-pods")),
        ({"leases": (Lease("a", 40, NOW + 1),)}, Target(6, "lease a")),
        ({"traffic": Traffic({"a": 4, "b": 4}, 9, NOW - 4)}, Target(5, "queued pages")),
        ({"traffic": Traffic({"a": 4, "b": 4}, 9, NOW - 1)}, Target(2, "min-pods")),
        ({"traffic": Traffic({}, 900, NOW - 4)}, Target(6, "queued pages")),
    ],
)
def test_the_target_is_the_greatest_wish_under_the_ceiling(state, expected):
    assert target(fleet(min_pods=2, max_pods=6, **state), NOW) == expected


def test_the_whole_deficit_is_rented_at_once():
    state = fleet(pod(1), pod(2, Phase.BOOTING, "sibling"), min_pods=8)
    assert decide(state, "me", NOW, listed=True) == Plan(rent=6)
    assert decide(state, "me", NOW, listed=False) == Plan()


def test_only_idle_pods_above_the_target_drain():
    pods = pod("busy"), pod("recent", last_used=NOW - 10), pod("idle"), pod("idle-too")
    state = fleet(*pods, traffic=Traffic({"ours-busy": 1}), min_pods=1, max_pods=4)
    drained = decide(state, "me", NOW, listed=True).changes
    assert [(one.name, one.phase) for one in drained] == [
        ("ours-idle", Phase.DRAINING),
        ("ours-idle-too", Phase.DRAINING),
    ]


def test_a_draining_pod_is_taken_back_before_another_is_rented():
    draining = pod(1, Phase.DRAINING)
    assert decide(fleet(draining, max_pods=5), "me", NOW, listed=True) == Plan(adopt=(draining,))


def test_a_mismatched_pod_goes_at_once_only_when_it_is_in_the_way():
    odd = pod(1, Phase.MISMATCHED, since=NOW)
    assert decide(fleet(odd, max_pods=2), "me", NOW, listed=True) == Plan(rent=1)
    stopped = replace(odd, phase=Phase.STOPPING)
    assert decide(fleet(odd, max_pods=1), "me", NOW, listed=True) == Plan((stopped,))


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(Phase), st.sampled_from(["me", "sibling", "dead"]))),
    st.integers(0, 8),
    st.integers(1, 4),
    st.integers(1, 8),
)
def test_no_plan_breaks_a_limit(records, floor, headroom, boots):
    pods = [pod(number, *record) for number, record in enumerate(records)]
    state = fleet(*pods, min_pods=floor, max_pods=floor + headroom, parallel_boots=boots)
    plan = decide(state, "me", NOW, listed=True)
    touched = {one.name for one in (*plan.changes, *plan.adopt)}
    assert not any(one.owner == "sibling" and one.name in touched for one in pods)
    assert len(plan.adopt) <= max(floor - len(state.healthy(NOW)), 0)
    if plan.rent:
        assert not plan.adopt and all(one.owner != "dead" for one in pods)
        assert len(pods) + plan.rent <= floor + headroom
        assert sum(one.phase in STARTING for one in pods) + plan.rent <= boots


def test_a_listing_proves_a_pod_gone_only_once_it_had_time_to_show():
    state = fleet(pod(1, Phase.CREATING, listed_by=NOW))
    assert reconcile(state, [], began=NOW - 1, now=NOW + 5).gone == ()
    assert len(reconcile(state, [], began=NOW + 1, now=NOW + 5).gone) == 1


def test_an_unrecorded_pod_is_an_orphan_only_if_it_bears_the_fleets_name():
    listing = [Rented("1", "ours-late", "url"), Rented("2", "theirs", "url")]
    (stray,) = reconcile(fleet(), listing, NOW, NOW).changed
    assert (stray.name, stray.id, stray.phase, stray.owner) == ("ours-late", "1", Phase.BOOTING, "")


def test_pods_are_not_given_up_while_the_provider_is_out_of_reach_too():
    silent = pod(1, Phase.UNHEALTHY), Health("no answer"), NOW, 900
    assert after_probe(*silent, listed=False).phase is Phase.UNHEALTHY
    assert after_probe(*silent, listed=True).phase is Phase.STOPPING


def test_every_kind_of_difference_in_pins_is_named():
    expected = manifest_of(main={"a": "1", "b": "1", "c": "1 aa", "same": "1"}, surya={})
    actual = manifest_of(main={"a": "2", "c": "1 bb", "d": "1", "same": "1"}, doctr={})
    assert pin_differences(expected, expected) == ()
    assert pin_differences(expected, None) == ("it has no manifest",)
    assert pin_differences(expected, actual) == (
        "venv doctr is extra",
        "main/a is 2, not 1",
        "main/b is absent, not 1",
        "main/c 1 is another wheel",
        "main/d is 1, not absent",
        "venv surya is missing",
    )


def test_only_a_pod_with_vllm_and_no_engine_is_read_for():
    assert mode_of(manifest_of(main={}, vllm={})) is Mode.MODEL
    assert mode_of(manifest_of(main={}, vllm={}, surya={})) is Mode.PAGES
    assert mode_of(manifest_of({"tesseract-ocr": "5"}, main={}, vllm={})) is Mode.PAGES
    assert mode_of(manifest_of({"tesseract-ocr": "5"}, main={})) is Mode.PAGES
