"""Locked Debian packages as a layer, installed by the base's own dpkg in the sandbox."""

import io
import os
import shutil
import tarfile
from collections.abc import Collection, Sequence
from pathlib import Path

from podbake.core.cache import Cache, Record
from podbake.core.errors import PodbakeError
from podbake.core.platform import Architecture, usable_cores
from podbake.core.progress import Progress
from podbake.core.text import counted, glob_pattern
from podbake.images import sandbox
from podbake.images.changes import Changes
from podbake.images.downloads import downloaded
from podbake.images.image import SYSTEM_PATH, Layer
from podbake.images.launch import Mount
from podbake.images.rootfs import held_rootfs, tree_of
from podbake.images.tree import Tree
from podbake.images.writer import MTIME
from podbake.resolver.base_lock import SystemPin

_PATH_RULES = """\
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*
path-exclude=/usr/share/man/*
path-include=/usr/share/man/man[1-9]
"""
_DOCUMENTATION = glob_pattern(f"usr/share/{name}/*" for name in ("doc", "info", "locale", "man"))
_ENVIRONMENT = {
    "PATH": SYSTEM_PATH,
    "HOME": "/root",
    "LC_ALL": "C.UTF-8",
    "TZ": "UTC",
    "SOURCE_DATE_EPOCH": str(MTIME),
    "DEBIAN_FRONTEND": "noninteractive",
    "DEBCONF_NONINTERACTIVE_SEEN": "true",
    # What a maintainer script imports would be cached under the time of this build.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PERL_HASH_SEED": "0",
}
_DEBS = "/podbake-packages"
# Everything is unpacked already, so each script finds its tools whatever the order.
_BOOTSTRAP = f"""
dpkg="dpkg --force-depends --force-unsafe-io"
ln -s mawk /usr/bin/awk
$dpkg --install {_DEBS}/base-passwd.deb
$dpkg --install {_DEBS}/base-files.deb
rm /usr/bin/awk
$dpkg --install {_DEBS}/mawk.deb
$dpkg --unpack {_DEBS}/*.deb
dpkg --force-unsafe-io --configure --pending
touch /etc/hostname /etc/resolv.conf
"""
# The base's own apt orders them, and sees no archive.
_INSTALL = f"""
apt-get install --quiet --yes --no-remove --allow-downgrades --allow-change-held-packages \\
  -oDir::Etc::SourceList=/dev/null -oDir::Etc::SourceParts=/dev/null -oDir::State::Lists=/dev/shm \\
  -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache= -oAPT::Sandbox::User=root -oDpkg::Use-Pty=0 \\
  -oDpkg::Options::=--force-unsafe-io -oDpkg::Options::=--force-confold {_DEBS}/*.deb
"""


def _data_of(deb: Path) -> tarfile.TarFile:
    """A .deb is an ar archive, whose last member holds the files."""
    with deb.open("rb") as stream:
        stream.seek(8)
        while not (header := stream.read(60)).startswith(b"data.tar"):
            size = int(header[48:58])
            stream.seek(size + size % 2, os.SEEK_CUR)
        return tarfile.open(fileobj=io.BytesIO(stream.read(int(header[48:58]))), mode="r|*")


def _extract(deb: Path, root: Path) -> None:
    with _data_of(deb) as archive:
        for member in archive:
            name = os.path.normpath(member.name)
            if name == "." or _DOCUMENTATION.match(name) or os.path.lexists(place := root / name):
                continue
            if not place.parent.resolve().is_relative_to(root):
                raise PodbakeError(f"a Debian package would write outside its root: {name}")
            if member.isdir():
                place.mkdir(exist_ok=True)
                place.chmod(member.mode | 0o700)
            elif member.issym():
                place.symlink_to(member.linkname)
            elif member.islnk():
                os.link(root / member.linkname, place)
            elif content := archive.extractfile(member):
                with place.open("wb") as output:
                    shutil.copyfileobj(content, output)
                place.chmod(member.mode & 0o777)


def _seed(root: Path, debs: Sequence[Path], architecture: Architecture) -> None:
    """Enough of a system for dpkg to run in, with /usr merged."""
    from concurrent.futures import ThreadPoolExecutor

    merged = {"bin", "sbin", "lib", architecture.loader.split("/")[1]}
    for folder in (*(f"usr/{name}" for name in merged), "var/lib/dpkg", "etc/dpkg/dpkg.cfg.d"):
        (root / folder).mkdir(parents=True)
    for name in merged:
        (root / name).symlink_to(f"usr/{name}")
    (root / "var/lib/dpkg/status").touch()
    (root / "etc/dpkg/dpkg.cfg.d/podbake").write_text(_PATH_RULES)
    for path in (root, *root.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)  # whatever the umask
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda deb: _extract(deb, root), debs))


def _dpkg(
    script: str,
    root: Path,
    pins: Collection[SystemPin],
    architecture: Architecture,
    scratch: Path,
    cache: Cache,
) -> Path:
    (debs := scratch / "debs").mkdir()
    for pin in pins:
        shutil.copyfile(downloaded(pin.sha256, cache), debs / f"{pin.name}.deb")
    (policy := scratch / "policy").write_text("#!/bin/sh\nexit 101\n")  # start no service
    policy.chmod(0o755)
    mounts = [Mount(debs, _DEBS), Mount(policy, "/usr/sbin/policy-rc.d")]
    job = sandbox.Job(["sh", "-ec", script], _ENVIRONMENT, mounts=mounts, architecture=architecture)
    # In an ordinary container root has no namespaces, and dpkg needs none.
    confined = os.geteuid() != 0 or not sandbox.why_unavailable()
    if confined:
        sandbox.require("install Debian's packages", owners=True)
    (kept := scratch / "kept").mkdir()
    outcome = sandbox.run(root, job, kept, confined=confined, whole=script is _BOOTSTRAP)
    if outcome.status:
        raise PodbakeError(
            f"dpkg failed:\n{outcome.last_lines(15)}",
            "If a package needs the network or a running service, install it in a [[step]].",
        )
    return kept


def install_packages(
    pins: Collection[SystemPin],
    below: Sequence[Layer],
    architecture: Architecture,
    cache: Cache,
    progress: Progress,
) -> Record:
    """The record of their layer. With nothing below, they are a whole system."""
    with cache.scratch() as scratch:
        if not below:
            with progress.step(f"Bootstrapping Debian from {counted(len(pins), 'package')}"):
                root = scratch.resolve() / "seed"
                _seed(root, [downloaded(pin.sha256, cache) for pin in pins], architecture)
                kept = _dpkg(_BOOTSTRAP, root, pins, architecture, scratch, cache)
                return Changes(kept, root, Tree()).store(cache)
        tree = tree_of(below, cache, progress)
        with (
            held_rootfs(below, cache, progress, tree) as root,
            progress.step(f"Installing {counted(len(pins), 'Debian package')}"),
        ):
            kept = _dpkg(_INSTALL, root, pins, architecture, scratch, cache)
            return Changes(kept, root, tree).store(cache)
