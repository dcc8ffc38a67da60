"""What a base says of itself: its distribution, its packages' sources, and their licences."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from podbake.core.cache import Cache, key_of
from podbake.core.manifest import ImageManifest
from podbake.images.contents import CHUNK, MAX_DOCUMENT_BYTES, base_layers, read_layer
from podbake.images.image import Image, Layer

_FORMAT = 4
_OS_RELEASE = ("/etc/os-release", "/usr/lib/os-release")
_SYSTEM = "/"  # beside the packages' names, as are the paths of dpkg's status files
_STATUS = re.compile(r"/var/lib/dpkg/status(?:\.d/[^/]+)?")  # distroless images have the folder
_STATUS_FIELD = re.compile(
    r"^(Package|Status|Version|Architecture|Source|Installed-Size|(?:Pre-)?Depends|Provides)"
    r": *(.*)",
    re.MULTILINE,
)
_RELATED = re.compile(r"(?:^|[,|]) *([\w.+-]+)")
_DOCS = re.compile(r"/usr/share/doc/([^/]+)(/copyright)?")
_DECLARED = re.compile(r"^License: *(\S.*?)\s*$", re.MULTILINE)
# A copyright file in free form usually points at the full text.
_CITED = re.compile(r"/usr/share/common-licenses/([\w.-]*\w)")


class DebianPackage(NamedTuple):
    version: str
    architecture: str
    # Security advisories name the source package and its version.
    source: str
    source_version: str
    size: int = 0
    needs: tuple[str, ...] = ()  # with every alternative
    provides: tuple[str, ...] = ()


def system_layers(image: Image, manifest: ImageManifest) -> list[Layer]:
    """Those in which dpkg may have run, from the bottom."""
    base, steps = base_layers(image, manifest), {step.diff_id for step in manifest.steps}
    return [layer for layer in image.layers if layer in base or layer.diff_id in steps]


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


def installed_packages(layers: Sequence[Layer], cache: Cache) -> dict[str, DebianPackage]:
    """By dpkg's status, as the last of these layers left it."""
    texts = (str(text) for key, text in _declared(layers, cache).items() if _STATUS.fullmatch(key))
    packages = {}
    for paragraph in "\n\n".join(texts).split("\n\n"):
        fields = dict(_STATUS_FIELD.findall(paragraph))
        if "Package" in fields and fields.get("Status", " installed").endswith(" installed"):
            version = fields.get("Version", "")
            source, _, differing = fields.get("Source", fields["Package"]).partition(" ")
            kibibytes = fields.get("Installed-Size", "")
            needs = f"{fields.get('Pre-Depends', '')},{fields.get('Depends', '')}"
            packages[fields["Package"]] = DebianPackage(
                version,
                fields.get("Architecture", ""),
                source,
                differing.strip("()") or version,
                int(kibibytes) * 1024 if kibibytes.isdecimal() else 0,
                tuple(_RELATED.findall(needs)),
                tuple(_RELATED.findall(fields.get("Provides", ""))),
            )
    return packages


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
        if _STATUS.fullmatch(entry.path) and entry.size:
            lines = content.read(MAX_DOCUMENT_BYTES).decode(errors="replace").split("\n")
            kept = (line for line in lines if not line or _STATUS_FIELD.match(line))
            found[entry.path] = "\n".join(kept)
        if not (match := _DOCS.fullmatch(entry.path)):
            continue
        if entry.link:
            found[match[1]] = entry.link.removesuffix("/copyright").rstrip("/").rpartition("/")[2]
        elif match[2]:
            text = content.read(CHUNK).decode(errors="replace")
            found[match[1]] = sorted(set(_DECLARED.findall(text) or _CITED.findall(text)))
    return found
