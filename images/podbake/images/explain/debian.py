"""What a base says of itself: its distribution, and the licences in its copyright files."""

import re
from collections.abc import Iterable, Sequence

from podbake.core.cache import Cache, key_of
from podbake.images.contents import CHUNK, read_layer
from podbake.images.image import Layer

_FORMAT = 2
_OS_RELEASE = ("/etc/os-release", "/usr/lib/os-release")
_SYSTEM = "/"  # beside the packages' names
_DOCS = re.compile(r"/usr/share/doc/([^/]+)(/copyright)?")
_DECLARED = re.compile(r"^License: *(\S.*?)\s*$", re.MULTILINE)
# A copyright file in free form usually points at the full text.
_CITED = re.compile(r"/usr/share/common-licenses/([\w.-]*\w)")


def _declared(base: Sequence[Layer], cache: Cache) -> dict[str, list[str] | str]:
    declared: dict[str, list[str] | str] = {}
    for layer in base:
        key = key_of(_FORMAT, layer.diff_id)
        if (found := cache.recall("debian-licences", key)) is None:
            cache.remember("debian-licences", key, found := _read(layer))
        declared |= found
    return declared


def os_release(base: Sequence[Layer], cache: Cache) -> dict[str, str]:
    text = str(_declared(base, cache).get(_SYSTEM, ""))
    return dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", text, re.MULTILINE))


def debian_licences(
    base: Sequence[Layer], names: Iterable[str], cache: Cache
) -> dict[str, list[str]]:
    declared = _declared(base, cache)

    def of(name: str, hops: int = 4) -> list[str]:
        found = declared.get(name, [])
        return found if isinstance(found, list) else of(found, hops - 1) if hops else []

    return {name: of(name.partition(":")[0]) for name in names}


def _read(layer: Layer) -> dict[str, list[str] | str]:
    """For each package its licences, or the package whose documentation it links to."""
    found: dict[str, list[str] | str] = {}
    for entry, content in read_layer(layer):
        if entry.path in _OS_RELEASE and entry.size:
            found[_SYSTEM] = content.read(CHUNK).decode(errors="replace")
        if not (match := _DOCS.fullmatch(entry.path)):
            continue
        if entry.link:
            found[match[1]] = entry.link.removesuffix("/copyright").rstrip("/").rpartition("/")[2]
        elif match[2]:
            text = content.read(CHUNK).decode(errors="replace")
            found[match[1]] = sorted(set(_DECLARED.findall(text) or _CITED.findall(text)))
    return found
