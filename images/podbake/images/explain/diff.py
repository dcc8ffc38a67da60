"""What changes from one image or profile to another, and the bytes that it moves."""

from collections.abc import Iterator
from dataclasses import dataclass

from podbake.images.explain.holdings import Held, Holdings
from podbake.images.explain.system import system_changes
from podbake.images.image import Image


@dataclass(frozen=True)
class Change:
    venv: str | None  # None outside the venvs
    package: str
    old: str | None
    new: str | None
    size_change: int | None = None
    place: str | None = None  # outside the venvs: "base", "Python 3.12" or "steps"


@dataclass(frozen=True)
class Transfer:
    layers: int
    bytes: int


@dataclass(frozen=True)
class Difference:
    old: str
    new: str
    changes: list[Change]
    # For a registry and an engine that hold the old image. None unless both sides are built.
    push: Transfer | None = None
    pull: Transfer | None = None
    whole: Transfer | None = None


def diff(old: Holdings, new: Holdings) -> Difference:
    changes = list(_wheel_changes(old, new))
    changes += [
        Change(None, name, before, after, place=place)
        for place, name, before, after in system_changes(old.system, new.system)
    ]
    if not (old.image and new.image):
        return Difference(old.name, new.name, changes)
    return Difference(old.name, new.name, changes, *_transfers(old.image, new.image))


def _transfers(old: Image, new: Image) -> tuple[Transfer, Transfer, Transfer]:
    # By content, as Docker hands layers back uncompressed, under other digests.
    stored = {layer.diff_id for layer in old.layers}
    pushed = {layer.diff_id: layer.size for layer in new.layers if layer.diff_id not in stored}
    # Docker keeps only an identical run of layers from the bottom.
    kept = 0
    for mine, theirs in zip(new.layers, old.layers, strict=False):
        if mine.diff_id != theirs.diff_id:
            break
        kept += 1
    pulled = new.layers[kept:]
    return (
        Transfer(len(pushed), sum(pushed.values())),
        Transfer(len(pulled), sum(layer.size for layer in pulled)),
        Transfer(len(new.layers), new.size),
    )


def _wheel_changes(old: Holdings, new: Holdings) -> Iterator[Change]:
    venvs = {*old.venvs, *new.venvs}
    if old.lists_all_venvs != new.lists_all_venvs:
        venvs = set(new.venvs if old.lists_all_venvs else old.venvs)
    for venv in sorted(venvs):
        before, after = old.venvs.get(venv, {}), new.venvs.get(venv, {})
        for name in sorted({*before, *after}):
            one, other = before.get(name), after.get(name)
            if not (one and other and one.is_same(other)):
                sizes = [held.size if held else 0 for held in (one, other)]
                growth = None if sizes[0] is None or sizes[1] is None else sizes[1] - sizes[0]
                yield Change(venv, name, _label(one, other), _label(other, one), growth)


def _label(held: Held | None, other: Held | None) -> str | None:
    if held and other and held.version == other.version:
        return f"{held.version} (sha256:{min(held.hashes)[:12]})"
    return held.version if held else None
