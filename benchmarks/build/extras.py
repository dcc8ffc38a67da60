"""podbake alone: its largest image, ten times the wheels, and CPU against CUDA torch."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchmarks.build.measure import say
from benchmarks.build.workspace import Workspace, declaration
from podbake.cli.console import TerminalProgress
from podbake.core.cache import Cache
from podbake.images.contents import read_manifest
from podbake.resolver.loader import load_profile
from podbake.resolver.lock import Lock, read_lock
from podbake.resolver.resolve import lock_venv
from podbake.resolver.torch import TORCH_FAMILY
from tests.support.registry import registry_server

Result = dict[str, Any]


def _clean_build(workspace: Workspace, profile: Path) -> Result:
    venvs = workspace.warm(profile)
    with registry_server(workspace.folder / f"registry-{profile.name}") as registry:
        reference = f"{registry.address}/image"
        cost = workspace.podbake("build", profile, "--no-check", "--push", reference)
    image = workspace.last_built(profile)
    manifest = read_manifest(image)
    say(f"  {profile.name}: {cost.cpu:.1f} CPU s, {cost.wall:.1f} s")
    return {
        **asdict(cost),
        "wheels": sum(map(len, venvs.values())),
        "layers": len(image.layers),
        "above_base": sum(x.size for x in image.layers if x.digest not in manifest.base.layers),
        "installed": sum(venv.size for venv in manifest.venvs.values()),
    }


def largest(folder: Path) -> Result:
    workspace, profile = Workspace(folder), load_profile("vllm-ocr")
    for venv in profile.venvs.values():
        if venv.bake:
            workspace.borrow_wheels(venv)
    return {"vllm-ocr": _clean_build(workspace, profile.path.parent)}


def scale(folder: Path, count: int) -> Result:
    results = {}
    for size in (count, 10 * count):
        workspace = Workspace(folder / str(size))
        profile = workspace.generated_profile(size)
        results[f"{size} generated wheels"] = _clean_build(workspace, profile)
    return results


def torch(folder: Path) -> Result:
    ocr, results = load_profile("ocr"), {}
    surya = ocr.venvs["surya"]
    for build in ("cpu", "cuda"):
        workspace = Workspace(folder / build)
        table = {**declaration(surya), "torch": build}
        document = {"base": {"packages": list(ocr.base.packages)}, "venv": {"surya": table}}
        profile = workspace.write_profile(f"surya-{build}", document)
        # Wheels come from the user's sources; only the timed build is held to the wheelhouse.
        venv = replace(load_profile(profile).venvs["surya"], find_links=(), no_index=False)
        lock = read_lock(surya.lock_path)
        if build == "cuda":
            lock = Lock({name: pin for name, pin in lock.pins.items() if name not in TORCH_FAMILY})
        venv.lock_path.write_text(lock.render(), encoding="utf-8")
        if build == "cuda":
            lock_venv(venv, Cache.default(), TerminalProgress())
        workspace.borrow_wheels(venv)
        results[f"surya on {build.upper()} torch"] = _clean_build(workspace, profile)
    return results
