"""What Debian costs: an update of the base, a first bootstrap, and adding tesseract."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.build.estimates import pulled_after_base_update
from benchmarks.build.measure import measure, say
from benchmarks.build.workspace import Workspace
from podbake.cli.console import TerminalProgress
from podbake.core.cache import Cache
from podbake.core.progress import SILENT
from podbake.images.bake import bake
from podbake.images.base import base_image
from podbake.images.base.plan import inputs_of, planned_sets
from podbake.images.contents import read_manifest
from podbake.images.downloads import downloaded
from podbake.resolver.base_lock import BaseLock, PinSet, read_base_lock
from podbake.resolver.loader import BUILT_IN, load_profile
from podbake.resolver.wheels import WheelStore

Result = dict[str, Any]
_UPDATED = "libssl3"
_MAKE_BASE = """
import sys
from podbake.core.cache import Cache
from podbake.core.progress import SILENT
from podbake.images.base import base_image
from podbake.resolver.loader import load_profile
base_image(load_profile(sys.argv[1]), Cache.default(), SILENT, refresh=False)
"""


def update_base(folder: Path, workspace: Workspace) -> None:
    """Move a pin of the lowest layer to the same package, repacked under its next version."""
    profile, old = load_profile(folder), read_base_lock(folder / "base.lock")
    assert old
    pin, files = old.sets["base"].pins[_UPDATED], workspace.folder / _UPDATED
    subprocess.run(["dpkg-deb", "-R", downloaded(pin.sha256, workspace.cache), files], check=True)
    control, version = files / "DEBIAN/control", f"{pin.version}+next1"
    control.write_text(re.sub(r"(?m)^Version: .*", f"Version: {version}", control.read_text()))
    subprocess.run(["dpkg-deb", "-b", files], check=True, capture_output=True)
    digest = WheelStore(workspace.cache).cache.put_blob(files.with_suffix(".deb").read_bytes())
    moved = {_UPDATED: replace(pin, version=version, sha256=digest.removeprefix("sha256:"))}
    lock = BaseLock()
    for plan in planned_sets(profile):
        pins = {name: moved.get(name, each) for name, each in old.sets[plan.name].pins.items()}
        held = PinSet(inputs_of(plan, profile, [lock]), pins)
        lock = BaseLock(sets={**lock.sets, plan.name: held})
    profile.base_lock_path.write_text(lock.render(), encoding="utf-8")


def updates(_folder: Path) -> Result:
    """From the layers of the real images, which are built in the user's cache."""
    results = {}
    for name in ("ocr", "vllm"):
        image = bake(load_profile(BUILT_IN / name), Cache.default(), TerminalProgress())
        pulled = pulled_after_base_update(image, read_manifest(image))
        results[name] = {"size": image.size, "pulled": pulled}
    return results


def bases(folder: Path) -> Result:
    """In a cache that starts with nothing but the .deb files."""
    workspace, results = Workspace(folder), {}
    for name in ("lite", "ocr"):
        base_image(profile := load_profile(BUILT_IN / name), Cache.default(), SILENT, refresh=False)
        workspace.borrow_debs(BUILT_IN / name)
        before = set(workspace.cache.root.glob("records/systems/*"))
        cost = measure([sys.executable, "-c", _MAKE_BASE, BUILT_IN / name], workspace.env)
        made = set(workspace.cache.root.glob("records/systems/*")) - before
        digests = {workspace.cache.recall("systems", each.name)["digest"] for each in made}
        layers = base_image(profile, workspace.cache, SILENT, refresh=False).layers
        results[name] = {
            "cpu": cost.cpu,
            "bootstraps": int(layers[0].digest in digests),
            "made": sum(layer.size for layer in layers if layer.digest in digests),
            "shared": sum(layer.size for layer in layers if layer.digest not in digests),
        }
        say(f"  {name}: {results[name]}")
    small = workspace.generated_profile(2, packages=())
    workspace.podbake("build", small, "--no-check")
    workspace.add_debian_package(small, "tesseract-ocr")
    return {"first": results, "tesseract": workspace.podbake("build", small, "--no-check").cpu}
