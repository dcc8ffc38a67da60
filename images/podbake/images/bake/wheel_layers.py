"""Building a planned layer of wheels, or finding it in the cache."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from packaging.utils import canonicalize_name

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.files import require_room
from podbake.core.progress import Progress
from podbake.core.text import glob_pattern
from podbake.images.bake.plan import LayerPlan
from podbake.images.base import Interpreter
from podbake.images.image import Layer
from podbake.images.layerpool import run_jobs
from podbake.images.writer import LAYER_FORMAT, StoredLayer, Watch, new_layer
from podbake.resolver.profile import Venv
from podbake.resolver.wheels import Wheel

_DATA_FOLDER = re.compile(r"\A[^/]+\.data/[^/]+/")


@dataclass(frozen=True)
class BakedWheel:
    layer: str
    sizes: dict[str, int]  # by venv
    licence: str
    requires: list[str]


@dataclass(frozen=True)
class WheelLayer:
    layer: Layer
    wheels: dict[str, BakedWheel]  # by sha256


def _licence(metadata: Any) -> str:
    if expression := metadata.get("License-Expression"):
        return str(expression).strip()
    stated = str(metadata.get("License") or "").strip()
    if stated and stated != "UNKNOWN" and "\n" not in stated and len(stated) <= 80:
        return stated
    classifiers = (str(line) for line in metadata.get_all("Classifier", []))
    names = (line.rpartition("::")[2].strip() for line in classifiers if line.startswith("License"))
    return ", ".join(name for name in names if name != "OSI Approved")


def _build(
    plan: LayerPlan, interpreter: Interpreter, cache: Cache, watch: Watch | None
) -> dict[str, Any]:
    from email.parser import HeaderParser

    from podbake.images.bake.archive import WheelArchive
    from podbake.images.bake.install import WheelInstaller

    wheels = {}
    with new_layer(cache, watch=watch) as writer:
        for placement in plan:
            wheel = placement.wheel
            with WheelArchive(wheel) as archive:
                metadata = HeaderParser().parsestr(archive.metadata_file("METADATA"))
                if canonicalize_name(str(metadata.get("Name", "")).strip()) != wheel.name:
                    raise wheel.refuse(f"its METADATA is that of {metadata.get('Name')}")
                try:
                    installer = WheelInstaller(archive, placement.venvs, writer)
                    sizes = installer.install(interpreter, cache)
                except FileExistsError as clash:
                    others = ", ".join(item.wheel.name for item in plan if item is not placement)
                    raise InputError(
                        f"{wheel.filename}: {clash} (the layer also holds: {others or 'nothing'})",
                        "Leave one of the two out with `exclude` or `prune`.",
                    ) from None
            requires = [str(line) for line in metadata.get_all("Requires-Dist", [])]
            wheels[wheel.sha256] = [sizes, _licence(metadata), requires]
    return {**vars(writer.stored), "wheels": wheels}


def _all_globs(_wheel: Wheel, venv: Venv) -> Sequence[str]:
    return venv.prune


def _matching_globs(wheel: Wheel, venv: Venv) -> Sequence[str]:
    if not venv.prune:
        return ()
    with wheel.open() as archive:
        paths = [_DATA_FOLDER.sub("", posixpath.normpath(name)) for name in archive.namelist()]
    return [glob for glob in venv.prune if any(map(glob_pattern([glob]).match, paths))]


def _key(
    plan: LayerPlan,
    interpreter: Interpreter,
    globs: Callable[[Wheel, Venv], Sequence[str]] = _all_globs,
) -> str:
    contents = [
        (item.wheel.sha256, [(venv.site_packages, globs(item.wheel, venv)) for venv in item.venvs])
        for item in plan
    ]
    return key_of(LAYER_FORMAT, interpreter.identity, contents)


def growth(watch: Watch | None) -> int:
    """How many times its size a wheel takes as a layer, and unpacked if code is to run in it."""
    return 3 if watch and watch.unpacks else 1


def _weight(plan: LayerPlan) -> int:
    return sum(item.wheel.size for item in plan)


def wheel_layers(
    plans: Sequence[LayerPlan],
    interpreter: Interpreter,
    cache: Cache,
    progress: Progress,
    watch: Watch | None = None,
) -> list[WheelLayer]:
    keyed = {_key(plan, interpreter): plan for plan in plans}
    records = {key: record for key in keyed if (record := cache.recall_whole("layers", key))}
    # Opening the wheels gives a second key, which a glob for other wheels does not change.
    exact = {key: _key(keyed[key], interpreter, _matching_globs) for key in keyed.keys() - records}
    for key in exact:
        if record := cache.recall_whole("layers", exact[key]):
            records[key] = record
            cache.remember("layers", key, record)
    if stale := [key for key in keyed if key not in records]:
        title = f"Baking {len(stale)} of {len(plans)} layers"
        weight = sum(_weight(keyed[key]) for key in stale)
        require_room(cache.root, weight * growth(watch), "baking the wheels")

        def build(key: str) -> None:
            record = _build(keyed[key], interpreter, cache, watch)
            for each in {key, exact[key]}:
                cache.remember("layers", each, record)

        jobs = [(partial(build, key), _weight(keyed[key])) for key in stale]
        run_jobs(jobs, weight, progress, title)
        records |= {key: cache.recall("layers", key) for key in stale}
    return [_described(plan, records[key], cache) for key, plan in keyed.items()]


def _described(plan: LayerPlan, record: dict[str, Any], cache: Cache) -> WheelLayer:
    stored = StoredLayer(record["digest"], record["size"], record["diff_id"])
    names = ", ".join(dict.fromkeys(item.wheel.name for item in plan))
    wheels = {sha: BakedWheel(stored.digest, *facts) for sha, facts in record["wheels"].items()}
    return WheelLayer(stored.in_cache(cache, names), wheels)
