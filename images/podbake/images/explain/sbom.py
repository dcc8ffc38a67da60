"""An image's CycloneDX bill of materials: the same bytes for the same image.

It is written as plain JSON because every push makes one, and importing CycloneDX's library takes
longer than such a push. A test holds it to that library's schema.
"""

import json
from functools import cache as remembered
from typing import Any
from urllib.parse import quote

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from podbake.core.cache import Cache
from podbake.core.manifest import BaseRecord, VenvRecord, WheelRecord
from podbake.images.contents import read_manifest
from podbake.images.explain.debian import debian_licences, os_release
from podbake.images.image import Image

Component = dict[str, Any]


def sbom(image: Image, cache: Cache | None = None) -> bytes:
    cache = cache or Cache.default()
    manifest = read_manifest(image, cache)
    base_layers = image.layers[: len(manifest.base.layers)] if manifest.base.packages else ()
    licences = debian_licences(base_layers, manifest.base.packages, cache)
    vendor = quote(os_release(base_layers, cache).get("ID", "debian"), safe="")
    debian = [_debian(manifest.base, vendor, name, licences[name]) for name in sorted(licences)]
    components = [{"type": "operating-system", "bom-ref": "base", "name": manifest.base.source}]
    components += debian
    needs = {
        "image": ["base", *(f"venv/{name}" for name in manifest.venvs)],
        "base": [component["bom-ref"] for component in debian],
    }
    for name, venv in manifest.venvs.items():
        components += [_venv(name, venv), *(_wheel(name, wheel) for wheel in venv.wheels)]
        needs |= _requirements(name, venv)
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": _serial_number(image.digest),
        "version": 1,
        "metadata": {
            "tools": {
                "components": [
                    {"type": "application", "name": "podbake", "version": manifest.podbake}
                ]
            },
            "component": {
                "type": "container",
                "bom-ref": "image",
                "name": manifest.profile,
                "version": image.digest,
                "hashes": _hashes(image.digest.removeprefix("sha256:")),
            },
        },
        "components": components,
        "dependencies": [{"ref": ref, "dependsOn": needed} for ref, needed in needs.items()],
    }
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def _serial_number(digest: str) -> str:
    """A UUID of version 5's shape, taken from the image's digest."""
    h = digest.removeprefix("sha256:")
    return f"urn:uuid:{h[:8]}-{h[8:12]}-5{h[13:16]}-8{h[17:20]}-{h[20:32]}"


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]


def _properties(**values: str | None) -> list[dict[str, str]]:
    return [{"name": f"podbake:{key}", "value": value} for key, value in values.items() if value]


def _debian(base: BaseRecord, vendor: str, name: str, licences: list[str]) -> Component:
    version, package = base.packages[name], name.partition(":")[0]
    suite = base.source.removeprefix("debian:") if "@" not in base.source else ""
    distro = f"?distro={quote(suite)}" if suite else ""
    return {
        "type": "library",
        "bom-ref": f"base/{name}",
        "name": package,
        "version": version,
        "purl": f"pkg:deb/{vendor}/{quote(package)}@{quote(version, safe=':')}{distro}",
        "licenses": [{"license": {"name": licence}} for licence in licences],
    }


def _venv(name: str, venv: VenvRecord) -> Component:
    return {
        "type": "application",
        "bom-ref": f"venv/{name}",
        "name": f"venv {name}",
        "properties": _properties(path=venv.path, baked=str(venv.baked).lower(), lock=venv.lock),
    }


def _wheel(venv: str, wheel: WheelRecord) -> Component:
    return {
        "type": "library",
        "bom-ref": f"venv/{venv}/{wheel.name}",
        "name": wheel.name,
        "version": wheel.version,
        "purl": f"pkg:pypi/{quote(wheel.name)}@{quote(wheel.version)}",
        "hashes": _hashes(wheel.sha256),
        "licenses": _licences(wheel.licence),
        "properties": _properties(venv=venv, wheel=wheel.filename, layer=wheel.layer),
    }


@remembered
def _licences(text: str) -> list[dict[str, Any]]:
    try:
        return [{"expression": canonicalize_license_expression(text)}] if text else []
    except InvalidLicenseExpression:
        return [{"license": {"name": text}}]


def _requirements(name: str, venv: VenvRecord) -> dict[str, list[str]]:
    root = f"venv/{name}"
    needs: dict[str, list[str]] = {root: [], **{f"{root}/{each.name}": [] for each in venv.wheels}}
    for wheel in venv.wheels:
        parents = [ref for each in wheel.required_by if (ref := f"{root}/{each}") in needs]
        for parent in [*parents, *([root] if wheel.requested or not parents else [])]:
            needs[parent].append(f"{root}/{wheel.name}")
    return needs
