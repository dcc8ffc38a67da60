"""Images laid out as podbake's, but made by hand: quick, and free to be wrong."""

import base64
import hashlib
import re
import shutil
import struct
import subprocess
import zipfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from podbake.checks import run_checks
from podbake.core.cache import Cache
from podbake.core.manifest import (
    MANIFEST_PATH,
    VENVS_PATH,
    BaseRecord,
    ImageManifest,
    VenvRecord,
    WheelRecord,
)
from podbake.images.image import digest_of
from podbake.images.layout import record_build, write_layout
from podbake.images.writer import FILE, FOLDER, tar_header
from podbake.resolver.loader import load_profile
from podbake.resolver.lock import Lock, Pin
from tests.support import CASES
from tests.support.layers import file, folder, image_of, layer_of, symlink, with_folders

VENV = f"{VENVS_PATH}/app"
SITE = f"{VENV}/lib/python3.11/site-packages"
_PROGRAM = file(b"\x7fELF", 0o755)
BASE = {"usr/bin/python3": _PROGRAM, "lib": symlink("usr/lib"), "tmp": folder(0o1777)}


@dataclass
class Wheel:
    name: str
    files: dict = field(default_factory=dict)
    version: str = "1.0"
    required_by: tuple = ()
    licence: str = "MIT"
    local: bool = False

    @property
    def sha256(self):
        return digest_of(repr((self.name, self.version, self.files)).encode())[7:]

    def installed(self, site):
        info = f"{self.name.replace('-', '_')}-{self.version}.dist-info"
        files = {f"{info}/METADATA": f"Name: {self.name}\nVersion: {self.version}\n", **self.files}
        files = {path: it.encode() if isinstance(it, str) else it for path, it in files.items()}
        rows = [f'"{path}",sha256={_hash(it)},{len(it)}\n' for path, it in files.items()]
        files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
        return {f"{site}/{path}": content for path, content in files.items()}


def _hash(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def case_wheels(case):
    wheels = []
    for path in sorted((CASES / "wheels" / case).glob("*.whl")):
        name, version = path.name.split("-")[:2]
        with zipfile.ZipFile(path) as archive:
            files = {
                each: archive.read(each) for each in archive.namelist() if "-info/" not in each
            }
        wheels.append(Wheel(name.replace("_", "-"), files, version))
    return wheels


def lock_of(wheels):
    pins = [Pin(w.name, w.version, frozenset([w.sha256]), w.required_by) for w in wheels]
    return Lock({pin.name: pin for pin in pins}, python="3.11")


def handmade(venvs, *, profile="demo", base=(BASE,), extra=(), config=None, unbaked=None, **more):
    """An image of {venv: wheels}, a layer for each wheel, with `extra` layers below the top."""
    lower = [layer_of(each) for each in base]
    top, records, layers = {}, {}, {}
    for name, wheels in venvs.items():
        for wheel in wheels:
            site = f"{VENVS_PATH}/{name}/lib/python3.11/site-packages"
            layers.setdefault(wheel.sha256, {}).update(wheel.installed(site))
    layers = {key: layer_of(with_folders(entries)) for key, entries in layers.items()}
    for name, wheels in venvs.items():
        top[f"{VENVS_PATH}/{name}/pyvenv.cfg"] = "home = /usr/bin\n"
        top[f"{VENVS_PATH}/{name}/bin/python"] = symlink("/usr/bin/python3")
        held = [_record(wheel, layers[wheel.sha256]) for wheel in wheels]
        records[name] = VenvRecord(path=f"{VENVS_PATH}/{name}", owner=profile, wheels=held)
    for name, wheels in (unbaked or {}).items():
        lock, path = lock_of(wheels), f"/opt/podbake/locks/{name}.lock"
        top[path] = lock.render()
        records[name] = VenvRecord(
            path=f"{VENVS_PATH}/{name}",
            owner=profile,
            baked=False,
            lock=path,
            lock_sha256=lock.pins_digest,
        )
    described = BaseRecord(
        source="debian:bookworm",
        layers=[layer.digest for layer in lower],
        python="3.11",
        interpreter="/usr/bin/python3",
        size=5000,
        packages=more.pop("debian", {}),
    )
    manifest = ImageManifest(podbake="0.1.0", profile=profile, base=described, venvs=records)
    top[MANIFEST_PATH] = manifest.model_dump_json()
    upper = [layer_of(each) for each in (*extra, top)]
    return image_of([*lower, *layers.values(), *upper], config, **more)


@cache
def shell_base():
    """A base in which scripts run: this host's sh, env and sleep, with their libraries."""
    entries = {"tmp": folder(0o1777)}
    for name in ("dash", "env", "sleep"):
        program = shutil.which(name)
        entries[f"bin/{name.replace('da', '')}"] = file(Path(program).read_bytes(), 0o755)
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True)):
            entries[library] = file(Path(library).read_bytes(), 0o755)
    return entries


def owned(entries):
    """A tar of {path: (text, or None for a folder; mode; (user, group))}."""
    tar = b""
    for path, (text, mode, owner) in entries.items():
        content = (text or "").encode()
        tar += tar_header(path, FOLDER if text is None else FILE, mode, len(content), owner=owner)
        tar += content + bytes(-len(content) % 512)
    return tar + bytes(1024)


def _record(wheel, layer):
    return WheelRecord(
        name=wheel.name,
        version=wheel.version,
        filename=f"{wheel.name}-{wheel.version}-py3-none-any.whl",
        sha256=wheel.sha256,
        size=sum(map(len, wheel.files.values())),
        download_size=1,
        layer=layer.digest,
        licence=wheel.licence,
        required_by=wheel.required_by,
        requested=not wheel.required_by,
        local=wheel.local,
    )


class Bench:
    """A folder with ./profiles and a cache."""

    def __init__(self, root):
        self.root, self.cache = root, Cache(root / "cache")

    def profile(self, venvs, name="demo", head="", tail=""):
        """Write a profile with its locks. `tail` goes on from the last venv's table."""
        (place := self.root / "profiles" / name).mkdir(parents=True, exist_ok=True)
        text = head + "\n"
        for venv, wheels in venvs.items():
            wanted = [wheel.name for wheel in wheels if not wheel.required_by]
            text += f"[venv.{venv}]\nrequirements = {wanted}\n"
            (place / f"{venv}.lock").write_text(lock_of(wheels).render())
        (place / "profile.toml").write_text(text + tail)
        return load_profile(place)

    def built(self, profile, image):
        for layer in image.layers:
            self.cache.put_blob(layer.open().read())
        record_build(image, profile, self.cache, "test:latest")

    def layout(self, image, name):
        write_layout(image, self.root / name, "test:latest")

    def result(self, check, profile, image):
        (result,) = run_checks(profile, image, self.cache, static=True, only=[check]).results
        return result

    def findings(self, check, wheels=None, *, head="", tail="", **image):
        """The messages of one check on an image with one venv, `app`."""
        venvs = {"app": wheels or [Wheel("plain", {"plain.py": ""})]}
        profile = self.profile(venvs, head=head, tail=tail)
        result = self.result(check, profile, handmade(venvs, **image))
        assert result.status == ("failed" if result.findings else "passed")
        return [finding.message.replace(f"{SITE}/", "") for finding in result.findings]


def waiver(check, path, **more):
    keys = {"check": check, "path": path, "reason": "for the test", **more}
    return "[[waiver]]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items())


def elf(*needed, rpath=None, runpath=None, interpreter=None, machine=62, padding=0):
    """The least that the loader reads of a shared library."""
    tags = [*((1, name) for name in needed), (15, rpath), (29, runpath)]
    start, strings, dynamic = 64 + 3 * 56 + padding, f"\0{interpreter or ''}\0".encode(), b""
    for tag, text in tags:
        if text:
            dynamic += struct.pack("<qQ", tag, len(strings))
            strings += text.encode() + b"\0"
    dynamic += struct.pack("<qQqQ", 5, start, 0, 0)
    segments = [
        (1, 0, start + len(strings) + len(dynamic)),
        (2, start + len(strings), len(dynamic)),
        (3, start + 1, len(interpreter or "")),
    ]
    header = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIQQQIHHHHHH", 3, machine, 1, 0, 64, 0, 0, 64, 56, 3, 64, 0, 0)
    for kind, offset, size in segments:
        header += struct.pack("<IIQQQQQQ", kind, 4, offset, offset, offset, size, size, 8)
    return header + bytes(padding) + strings + dynamic
