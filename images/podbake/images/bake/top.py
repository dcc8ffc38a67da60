"""The top layer: each venv's skeleton, the manifest, unbaked locks and the runtime."""

import hashlib
import importlib.util
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.manifest import (
    DATA_PATH,
    LOCKS_PATH,
    MANIFEST_PATH,
    RUNTIME_PATH,
    ImageManifest,
)
from podbake.images.bake.bytecode import bytecode, cache_path
from podbake.images.base import BaseImage
from podbake.images.image import Layer
from podbake.images.writer import LayerWriter, cached_layer
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Profile, Venv

_RUNTIME_PARTS = ("cli", "core", "resolver", "runtime")
# Every push carries this layer, so only the server, whose start is timed, gets bytecode.
_SOURCE_ONLY = ("podbake/cli/", "podbake/runtime/batch/", "podbake/runtime/workers/")
_ACTIVATE = 'export VIRTUAL_ENV="{path}"\nexport PATH="{path}/bin:$PATH"\nhash -r 2>/dev/null\n'
_COMMAND = "#!{path}/bin/python\nfrom podbake.cli.main import main\n\nmain()\n"


def unbaked_lock_path(venv: Venv) -> str:
    return f"{LOCKS_PATH}/{venv.name}.lock"


def _runtime_files() -> dict[str, bytes]:
    """This installation's own code, found without importing it."""
    files = {}
    for part in _RUNTIME_PARTS:
        spec = importlib.util.find_spec(f"podbake.{part}")
        root = os.path.dirname(str(spec and spec.origin))
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            for name in names:
                if not name.startswith(".") and not name.endswith(("~", ".pyc")):
                    inside = f"podbake/{part}{folder[len(root) :]}/{name}"
                    files[inside] = Path(folder, name).read_bytes()
    return dict(sorted(files.items()))


def _skeleton(writer: LayerWriter, venv: Venv, base: BaseImage) -> None:
    python = base.python(venv.target.python)
    interpreter = python.interpreter.path
    settings = (
        f"home = {os.path.dirname(interpreter)}\n"
        "include-system-site-packages = false\n"
        f"version = {python.version}\n"
    )
    writer.folder(venv.site_packages)
    writer.file(f"{venv.path}/pyvenv.cfg", settings.encode())
    writer.file(f"{venv.path}/bin/activate", _ACTIVATE.format(path=venv.path).encode())
    writer.symlink(f"{venv.path}/bin/python", interpreter)
    for alias in ("python3", f"python{venv.target.python}"):
        writer.symlink(f"{venv.path}/bin/{alias}", "python")


def _runtime(
    writer: LayerWriter,
    files: dict[str, bytes],
    key: str,
    main: Venv,
    base: BaseImage,
    cache: Cache,
) -> None:
    sources = [
        (name, content)
        for name, content in files.items()
        if name.endswith(".py") and not name.startswith(_SOURCE_ONLY)
    ]
    interpreter = base.python(main.target.python).interpreter
    with bytecode(key, lambda: sources, interpreter, cache) as compiled_form:
        for name, content in files.items():
            writer.file(f"{RUNTIME_PATH}/{name}", content)
            if compiled := compiled_form(name):
                writer.file(f"{RUNTIME_PATH}/{cache_path(name, main.target.python)}", compiled)
    writer.file(f"{main.site_packages}/podbake.pth", f"{RUNTIME_PATH}\n".encode())
    writer.file(f"{main.path}/bin/podbake", _COMMAND.format(path=main.path).encode(), 0o755)
    writer.folder(DATA_PATH, 0o1777)


def top_layer(
    profile: Profile,
    base: BaseImage,
    locks: Mapping[str, Lock],
    manifest: Callable[[], ImageManifest] | None,
    manifest_key: str,
    cache: Cache,
) -> Layer:
    """`manifest` is called only if no layer is cached for `manifest_key`.

    Without one, this is what steps need below them, so that the venvs work.
    """
    files = _runtime_files() if profile.runtime else {}
    code = key_of(
        _SOURCE_ONLY, [(name, hashlib.sha256(data).hexdigest()) for name, data in files.items()]
    )
    unbaked = {
        unbaked_lock_path(venv): locks[name].render()
        for name, venv in profile.venvs.items()
        if not venv.bake
    }

    def write(writer: LayerWriter) -> None:
        if manifest:
            writer.file(MANIFEST_PATH, manifest().model_dump_json(indent=1).encode())
        for path, text in unbaked.items():
            writer.file(path, text.encode())
        for venv in profile.venvs.values():
            if venv.bake:
                _skeleton(writer, venv, base)
        if profile.runtime:
            _runtime(writer, files, code, profile.venvs["main"], base, cache)

    pythons = [(each.version, each.interpreter.identity) for each in base.pythons.values()]
    venvs = [venv.site_packages for venv in profile.venvs.values() if venv.bake]
    inputs = (manifest_key, code, unbaked, pythons, venvs)
    return cached_layer(cache, inputs, "top" if manifest else "venvs", write)
