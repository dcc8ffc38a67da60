"""What a base holds: its Python, its C library and its Debian packages."""

import hashlib
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.platform import AMD64, Architecture
from podbake.images.base.interpreter import Interpreter
from podbake.images.contents import read_layer
from podbake.images.image import Layer
from podbake.images.rootfs import rootfs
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


def _packages(tree: Tree, root: Path) -> dict[str, str]:
    """From dpkg's status file, or a distroless image's folder of them."""
    folder = tree.resolve("/var/lib/dpkg/status.d")
    paths = map(tree.resolve, ["/var/lib/dpkg/status", *(tree.children(folder) if folder else [])])
    files = (Path(f"{root}{path}") for path in paths if path)
    text = "\n\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
    packages = {}
    for paragraph in text.split("\n\n"):
        fields = dict(re.findall(r"^(Package|Version|Status): *(.*)", paragraph, re.MULTILINE))
        if "Package" in fields and fields.get("Status", " installed").endswith(" installed"):
            packages[fields["Package"]] = fields.get("Version", "")
    return dict(sorted(packages.items()))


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
    root, tree = rootfs(layers, cache), tree_of(layers)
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
    done = Interpreter("", python, loader, folders, layers, cache, foreign).run(_REPORT)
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
        # Hard links share their place in a layer, and count once.
        "size": sum({(at.layer, at.number): at.entry.size for at in tree.nodes.values()}.values()),
    }
