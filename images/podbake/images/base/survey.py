"""What a base holds: its Python, its C library and its Debian packages."""

import hashlib
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from podbake.core.cache import Cache, Record, key_of
from podbake.core.errors import InputError
from podbake.core.platform import AMD64, Architecture
from podbake.core.progress import Progress
from podbake.images import rootfs
from podbake.images.base.interpreter import Interpreter
from podbake.images.changes import DPKG_STATUS, installed_packages
from podbake.images.contents import read_layer
from podbake.images.image import Image, Layer
from podbake.images.tree import Tree

_REPORT = """
import posix, sys
libc = posix.confstr("CS_GNU_LIBC_VERSION")
print(sys.implementation.name, "%d.%d.%d" % sys.version_info[:3], libc)
print(repr(sys.version))
"""


def tree_of(layers: Sequence[Layer]) -> Tree:
    tree = Tree()
    for layer in layers:
        tree.add_layer(layer.digest, [entry for entry, _ in read_layer(layer)])
    return tree


def _text(tree: Tree, root: Path, path: str) -> str:
    file = Path(f"{root}{tree.resolve(path)}")
    return file.read_text("utf-8", "replace") if tree.find(path) and file.is_file() else ""


def _packages(tree: Tree, root: Path) -> dict[str, str]:
    """From dpkg's status file, or a distroless image's folder of them."""
    folder = tree.resolve(f"{DPKG_STATUS}.d")
    paths = [DPKG_STATUS, *(tree.children(folder) if folder else [])]
    return installed_packages("\n\n".join(_text(tree, root, path) for path in paths))


def _size(tree: Tree) -> int:
    # Hard links share their place in a layer, and count once.
    return sum({(at.layer, at.number): at.entry.size for at in tree.nodes.values()}.values())


def inventory(image: Image, cache: Cache, progress: Progress) -> Record:
    """What kind of system a pulled image is, told from its files."""
    if not (facts := cache.recall("base-facts", key := key_of("inventory", image.digest))):
        tree = rootfs.tree_of(image.layers, cache, progress)
        with rootfs.held_rootfs(image.layers, cache, progress, tree) as root:
            release = _text(tree, root, "/etc/os-release") or _text(
                tree, root, "/usr/lib/os-release"
            )
            said = dict(re.findall(r"""(?m)^(\w+)=["']?([\w.-]*)""", release))
            libraries = (f"{folder}/libc.so.6" for folder in image.architecture.library_folders)
            libc = next(filter(None, (_text(tree, root, path) for path in libraries)), "")
            glibc = re.search(r"GNU C Library [^\n]{0,200}? version (2\.\d+)", libc)
            facts = {
                "vendor": said.get("ID", ""),
                "suite": said.get("VERSION_CODENAME", ""),
                "apt": all(map(tree.find, ("/usr/bin/apt-get", DPKG_STATUS))),
                "glibc": glibc and glibc[1],
                "packages": _packages(tree, root),
                "size": _size(tree),
            }
        cache.remember("base-facts", key, facts)
    return dict(facts)


def pythons_of(image: Image, cache: Cache) -> tuple[str, ...]:
    """The full version of each, the one that `python3` starts first."""
    tree, search_path = rootfs.tree_of(image.layers, cache), image.settings.environment["PATH"]
    wanted = ("3", *(f"3.{minor}" for minor in range(8, 20)))
    distinct = {_find_python(tree, search_path, name): name for name in reversed(wanted)}
    found: dict[str, str] = {}
    for path, name in sorted(distinct.items(), key=lambda pair: wanted.index(pair[1])):
        with suppress(InputError):  # a wrapper, or no CPython
            if path:
                facts = survey(
                    image.origin, image.layers, search_path, name, cache, True, image.architecture
                )
                found.setdefault(facts["version"].rpartition(".")[0], facts["version"])
    return tuple(found.values())


def _find_python(tree: Tree, search_path: str, wanted: str) -> str | None:
    folders = [*search_path.split(":"), "/usr/local/bin", "/usr/bin"]
    names = (f"python{wanted}", "python3", "python")
    paths = (tree.resolve(posixpath.join(folder, name)) for name in names for folder in folders)
    return next((path for path in paths if path and tree.nodes[path].entry.kind == "file"), None)


def survey(
    source: str,
    layers: Sequence[Layer],
    search_path: str,
    wanted: str,
    cache: Cache,
    foreign: bool,
    architecture: Architecture = AMD64,
) -> dict[str, Any]:
    root, tree = rootfs.rootfs(layers, cache), rootfs.tree_of(layers, cache)
    python, loader = _find_python(tree, search_path, wanted), tree.resolve(architecture.loader)
    if not python or not loader:
        lacking = f"glibc for {architecture.machine}" if python else "Python"
        raise InputError(
            f"the base {source} has no {lacking}",
            f"Choose a base with glibc and Python {wanted}.",
        )
    beside = posixpath.join(posixpath.dirname(posixpath.dirname(python)), "lib")
    candidates = map(tree.resolve, (beside, "/usr/local/lib", *architecture.library_folders))
    folders = list(dict.fromkeys(filter(None, candidates)))
    done = Interpreter("", python, loader, folders, layers, cache, foreign, architecture).run(
        _REPORT
    )
    match = re.match(rb"cpython (\S+) glibc (\d+\.\d+)", done.stdout)
    if not match:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()[-300:]
        raise InputError(
            f"{python} in the base {source} does not run as CPython on glibc: {said}",
            f"Choose a base with glibc and Python {wanted}.",
        )
    return {
        "identity": hashlib.sha256(Path(f"{root}{python}").read_bytes() + done.stdout).hexdigest(),
        "interpreter": python,
        "loader": loader,
        "library_folders": folders,
        "version": match[1].decode(),
        "glibc": match[2].decode(),
        "packages": _packages(tree, root),
        "size": _size(tree),
    }
