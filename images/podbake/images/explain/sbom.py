"""An image's CycloneDX bill of materials: the same bytes for the same image.

It is written as plain JSON because every push makes one, and importing CycloneDX's library takes
longer than such a push. A test holds it to that library's schema.
"""

import json
from functools import cache as remembered
from typing import Any
from urllib.parse import quote, urlencode

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from podbake.core.cache import Cache
from podbake.core.manifest import ImageManifest, SuppliedRecord, VenvRecord, WheelRecord
from podbake.core.platform import Architecture
from podbake.images.contents import read_manifest
from podbake.images.explain.debian import (
    DebianPackage,
    debian_licences,
    installed_packages,
    os_release,
    system_layers,
)
from podbake.images.image import Image

Component = dict[str, Any]


def sbom(image: Image, cache: Cache | None = None) -> bytes:
    cache = cache or Cache.default()
    manifest = read_manifest(image, cache)
    system, *debian = _system(image, manifest, cache)
    components = [system, *debian]
    needs = {
        "image": [
            "base",
            *(f"python/{version}" for version in manifest.pythons),
            *(f"venv/{name}" for name in manifest.venvs),
        ],
        "base": [component["bom-ref"] for component in debian],
    }
    for version, records in manifest.pythons.items():
        supplied = [_supplied(version, record, image.architecture) for record in records]
        components += [_python(version), *supplied]
        needs[f"python/{version}"] = [component["bom-ref"] for component in supplied]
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


def _purl(path: str, version: str, **qualifiers: str) -> str:
    query = urlencode(sorted(pair for pair in qualifiers.items() if pair[1]), quote_via=quote)
    return f"pkg:{quote(path)}@{quote(version, safe=':')}{'?' if query else ''}{query}"


def _system(image: Image, manifest: ImageManifest, cache: Cache) -> list[Component]:
    """The distribution, named as scanners look it up, and then its packages."""
    base, layers = manifest.base, system_layers(image, manifest)
    release = os_release(layers, cache)
    vendor = release.get("ID", "debian")
    # Debian's testing and unstable have no number.
    version = release.get("VERSION_ID") or release.get("VERSION_CODENAME", "")
    packages = installed_packages(layers, cache) or {
        name: DebianPackage(held, image.architecture.name, name.partition(":")[0], held)
        for name, held in base.packages.items()
    }
    licences = debian_licences(layers, packages, cache)
    system = {
        "type": "operating-system",
        "bom-ref": "base",
        "name": vendor,
        **({"version": version} if version else {}),
        "properties": _properties(source=base.source),
    }
    distro = f"{vendor}-{version}" if version else ""
    return [
        system,
        *(_debian(n, packages[n], vendor, distro, licences[n]) for n in sorted(packages)),
    ]


def _debian(
    key: str, package: DebianPackage, vendor: str, distro: str, licences: list[str]
) -> Component:
    name = key.partition(":")[0]
    # syft and grype read the source package from the address, and trivy from its own properties.
    upstream = package.source if package.source != name else ""
    if package.source_version != package.version:
        upstream = f"{package.source}@{package.source_version}"
    qualifiers = {"arch": package.architecture, "distro": distro, "upstream": upstream}
    source = {"SrcName": package.source, "SrcVersion": package.source_version}
    return {
        "type": "library",
        "bom-ref": f"base/{key}",
        "name": name,
        "version": package.version,
        "purl": _purl(f"deb/{vendor}/{name}", package.version, **qualifiers),
        "licenses": [{"license": {"name": licence}} for licence in licences],
        "properties": [{"name": f"aquasecurity:trivy:{k}", "value": v} for k, v in source.items()],
    }


def _python(version: str) -> Component:
    return {
        "type": "application",
        "bom-ref": f"python/{version}",
        "name": f"Python {version} from conda-forge",
    }


def _supplied(python: str, record: SuppliedRecord, architecture: Architecture) -> Component:
    qualifiers = {"channel": "conda-forge", "subdir": architecture.conda}
    return {
        "type": "library",
        "bom-ref": f"python/{python}/{record.name}",
        "name": record.name,
        "version": record.version,
        "purl": _purl(f"conda/{record.name}", record.version, **qualifiers),
        "hashes": _hashes(record.sha256),
        "licenses": _licences(record.licence),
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
        "purl": _purl(f"pypi/{wheel.name}", wheel.version),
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
