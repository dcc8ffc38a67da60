"""Which wheels go into which layer. docs/layers.md gives the reasons."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from podbake.resolver.profile import Venv
from podbake.resolver.wheels import Wheel

MAX_LAYERS = 125
_OWN_LAYER_BYTES = 4_000_000
# From this size a wheel lies below a base that podbake made, which Debian changes weekly.
_HEAVY_BYTES = 1 << 23
# (smallest wheel, buckets). Most pins are tiny, so the tiny ones lie on top, where a change
# makes Docker pull least.
_TIERS = ((1_000_000, 12), (150_000, 8), (0, 4))


@dataclass(frozen=True)
class Placement:
    """One wheel, and the venvs that hold it, by name."""

    wheel: Wheel
    venvs: tuple[Venv, ...]


LayerPlan = tuple[Placement, ...]


def is_heavy(plan: LayerPlan) -> bool:
    return len(plan) == 1 and plan[0].wheel.size >= _HEAVY_BYTES and not plan[0].wheel.local


def stage_budget(layers_left: int) -> int:
    """A profile leaves two fifths of what is left to those that extend it."""
    return layers_left - layers_left * 2 // 5


def _bucket(wheel: Wheel, divisor: int) -> tuple[int, int]:
    tier = next(tier for tier, (floor, _) in enumerate(_TIERS) if wheel.size >= floor)
    buckets = _TIERS[tier][1] // divisor
    if not buckets:
        return len(_TIERS), 0
    return tier, int.from_bytes(hashlib.sha256(wheel.name.encode()).digest()[:4]) % buckets


def plan_layers(placements: Sequence[Placement], budget: int) -> list[LayerPlan]:
    """At most `budget` layers: large wheels alone and first, the rest in buckets by name."""
    by_name = sorted(placements, key=lambda item: (item.wheel.name, item.wheel.sha256))
    # By power of two, so that a wheel which grows a little keeps its place.
    by_size = sorted(by_name, key=lambda item: -item.wheel.size.bit_length())
    large = [item for item in by_size if item.wheel.size >= _OWN_LAYER_BYTES]
    for divisor in (1, 2, 4, 12, 13):
        room = sum(buckets // divisor for _, buckets in _TIERS) + (divisor > 4)
        if room <= max(budget // 2, 1):
            break
    alone = large[: budget - room]
    hashes = {item.wheel.sha256 for item in alone}
    buckets: dict[tuple[int, int], list[Placement]] = {}
    for item in by_name:
        if item.wheel.sha256 not in hashes:
            buckets.setdefault(_bucket(item.wheel, divisor), []).append(item)
    return [*((item,) for item in alone), *(tuple(buckets[key]) for key in sorted(buckets))]
