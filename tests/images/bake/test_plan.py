from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from podbake.images.bake.plan import Placement, plan_layers, stage_budget
from podbake.resolver.wheels import Wheel


def placements(sizes):
    return [
        Placement(Wheel(f"p{number}", "1", "", f"{number:064}", size, Path()), ())
        for number, size in enumerate(sizes)
    ]


def names(plans):
    return [tuple(item.wheel.name for item in plan) for plan in plans]


SIZES = st.lists(st.integers(8, 29).map(lambda power: 2**power), max_size=300)
TYPICAL = [2 ** (12 + number % 15) for number in range(200)]


@given(SIZES, st.integers(1, 125))
def test_every_wheel_lies_in_one_layer_within_the_budget(sizes, budget):
    plans = plan_layers(placements(sizes), budget)
    assert len(plans) <= budget
    assert sorted(name for plan in names(plans) for name in plan) == sorted(
        item.wheel.name for item in placements(sizes)
    )
    assert names(plan_layers(placements(sizes)[::-1], budget)) == names(plans)


def test_adding_a_small_wheel_changes_one_layer_near_the_top():
    before = names(plan_layers(placements(TYPICAL), 74))
    after = names(plan_layers(placements([*TYPICAL, 9000]), 74))
    assert len(set(after) - set(before)) == 1
    assert after[:-4] == before[:-4]


def test_a_chain_of_large_profiles_stays_under_the_limit():
    left = 122
    for _ in range(5):
        left -= len(plan_layers(placements([2**25] * 400), stage_budget(left)))
        assert left >= 1
