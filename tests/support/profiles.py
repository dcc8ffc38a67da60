"""Small wheels and profiles, and a place to build them in."""

import base64
import hashlib
import json
import shutil
import tarfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from podbake.cli.main import run
from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.progress import SILENT
from podbake.images.bake import bake
from podbake.images.base import base_image
from podbake.images.base.plan import inputs_of, planned_sets
from podbake.resolver.base_lock import BaseLock, read_base_lock
from podbake.resolver.loader import BUILT_IN, load_profile
from podbake.resolver.resolve import write_missing_lock

LITE_BASE = f"[base]\npackages = {json.dumps(load_profile(BUILT_IN / 'lite').base.packages)}\n"
TESSDATA_WAIVER = """[[waiver]]
check = "no-weights"
path = "/usr/share/tesseract-ocr/**"
reason = "The base is that of lite"
"""


def make_wheel(
    folder, name, version="1.0", files=None, *, requires=(), tag="py3-none-any", modes=None
):
    """A wheel of `files` ({path: text or bytes}); by default one module that knows its version."""
    stem = f"{name.replace('-', '_')}-{version}"
    if files is None:
        files = {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n"}
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    metadata += [f"Requires-Dist: {line}\n" for line in requires]
    members = {
        f"{stem}.dist-info/METADATA": "".join(metadata),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **files,
    }
    record = []
    Path(folder).mkdir(parents=True, exist_ok=True)
    wheel = Path(folder) / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in members.items():
            content = text.encode() if isinstance(text, str) else text
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (modes or {}).get(path, 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record.append(f'"{path}",sha256={digest.decode()},{len(content)}\n')
        name = f"{stem}.dist-info/RECORD"
        archive.writestr(zipfile.ZipInfo(name), "".join([*record, f"{name},,\n"]))
    return wheel


def seed_base(cache, source):
    """Give a cache the base of `lite`, which takes half a minute to install."""
    for layer in base_image(load_profile(BUILT_IN / "lite"), source, SILENT, refresh=False).layers:
        cache.blob_path(layer.digest).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.blob_path(layer.digest), cache.blob_path(layer.digest))
    for kind in ("systems", "base-facts", "default-sources"):
        if (records := source.root / "records" / kind).exists():
            shutil.copytree(records, cache.root / "records" / kind, dirs_exist_ok=True)


def lock_base_as_lite(folder):
    """Give a profile on Debian those of lite's pins that it asks for, so that it needs no apt."""
    profile, lites = load_profile(Path(folder)), read_base_lock(BUILT_IN / "lite/base.lock")
    lock = BaseLock()
    for plan in planned_sets(profile):
        held = lites.sets.get(plan.name)
        if held and held.inputs == inputs_of(plan, profile, [lock]):
            lock = BaseLock(sets={**lock.sets, plan.name: held})
    if lock.sets:
        profile.base_lock_path.write_text(lock.render())


def members(layers):
    """{path: (TarInfo, bytes)} of these layers, as the standard library's tar reads them."""
    found = {}
    for layer in layers:
        with layer.open() as blob, tarfile.open(fileobj=blob, encoding="utf-8") as archive:
            for member in archive:
                readable = member.isfile() or member.islnk()
                found["/" + member.name] = (member, readable and archive.extractfile(member).read())
    return found


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@dataclass
class Workshop:
    """The current folder, with ./wheels as the only source of wheels."""

    folder: Path
    cache: Cache
    capture: object

    def wheel(self, name, version="1.0", files=None, **options):
        return make_wheel(self.folder / "wheels", name, version, files, **options)

    def profile(self, name, text, *, links=None, base=LITE_BASE):
        (self.folder / "wheels").mkdir(exist_ok=True)
        path = self.folder / "profiles" / name / "profile.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        links = [str(link) for link in links or ["../../wheels"]]
        sources = f"find-links = {json.dumps(links)}\nno-index = true\n"
        path.write_text(f"{sources}{text}\n{'' if 'extends' in text else base}", encoding="utf-8")
        if "image =" not in base and not (path.parent / "base.lock").exists():
            with suppress(InputError):  # a test of a bad profile
                lock_base_as_lite(path.parent)
        return path.parent

    def simple(self, *requirements, name="app", more="", **options):
        """A profile of one venv, `app`."""
        text = f"[venv.app]\nrequirements = {json.dumps(requirements)}\n{more}"
        return self.profile(name, text, **options)

    def modern(self, text, *, name="app", packages=()):
        """A profile of format 2 on the minimal base."""
        base = f"[base]\npackages = {json.dumps(packages)}\n" if packages else ""
        return self.profile(name, f"format = 2\n{text}\n{base}", base="")

    def bake(self, name="app", cache=None):
        profile = load_profile(name)
        for venv in profile.venvs.values():
            write_missing_lock(venv, cache or self.cache, SILENT)
        return bake(profile, cache or self.cache)

    def run(self, *arguments):
        """The command line, in this process."""
        self.capture.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *self.capture.readouterr())

    def succeed(self, *arguments):
        result = self.run(*arguments)
        assert result.status == 0, result.out + result.err
        return result

    def shell(self, line, name="app"):
        """What a line prints in the last build."""
        return self.succeed("run", name, "--shell", "--", "-ec", line).out.strip()
