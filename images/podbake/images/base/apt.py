"""Debian's archives: where they are, and what apt makes of a list of packages."""

import json
import os
import posixpath
import pwd
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.platform import Architecture
from podbake.core.progress import Progress
from podbake.core.text import redact
from podbake.images.downloads import downloaded, downloader, fetch_all
from podbake.resolver.base_lock import SystemPin

if TYPE_CHECKING:
    from podbake.resolver.download import Downloader

# Shipped, as the host's keyring may be older than the release that it is to verify.
_KEYS = Path(__file__).with_name("debian-keys.gpg")
_ADDRESS = re.compile(r"\b(?:https?|file):/[^\s\]]+")
_LISTED = re.compile(r"'(.+)' ([^_\s]+)_([^_\s]+)_\S+ \d+(?: SHA256:(\w{64}))?")
_MIRROR_HINT = "Check the network. PODBAKE_DEBIAN_MIRROR names a mirror; see docs/bases.md."


class OutOfReach(PodbakeError):
    """apt, or an archive, cannot be had here."""


class Conflict(InputError):
    """These packages cannot be installed together."""


def _default_lines(suite: str, architecture: Architecture, cache: Cache) -> list[str]:
    """The release's own sources, as mmdebstrap writes them: the main archive first."""
    key = key_of(suite, architecture.name)
    if not (lines := cache.recall("default-sources", key)):
        if not shutil.which("mmdebstrap"):
            raise OutOfReach(
                "mmdebstrap, which knows where Debian's archive is, is missing",
                "Install it, or set PODBAKE_DEBIAN_MIRROR.",
            )
        command = ["mmdebstrap", "--mode=chrootless", "--variant=extract", "--keyring", str(_KEYS)]
        command += [
            "--skip=check/chrootless,check/signed-by",
            f"--architectures={architecture.name}",
        ]
        command += ['--setup-hook=cat "$1/etc/apt/sources.list"; exit 1', "--", suite]
        with tempfile.TemporaryDirectory(prefix="podbake-") as scratch:
            done = subprocess.run([*command, f"{scratch}/root"], capture_output=True, text=True)
        said = re.sub(r" \[.*?\]", "", done.stdout + done.stderr)
        if not (lines := re.findall(r"^deb \S+ .+", said, re.MULTILINE)):
            raise OutOfReach(
                f"mmdebstrap knows no archive for {suite}: {said[-300:]}", _MIRROR_HINT
            )
        cache.remember("default-sources", key, lines)
    return list(lines)


def _domain(address: str) -> str:
    return (urlsplit(address).hostname or "").partition(".")[2]


def _bare(address: str) -> str:
    return re.sub(r"^(\w+):/+(?:[^/@]*@)?", r"\1:", unquote(address)).rstrip("/")


@dataclass
class Archives:
    """Those of a Debian release, or those that a pulled base names in its own apt sources."""

    suite: str
    architecture: Architecture
    cache: Cache
    progress: Progress
    vendor: str = "debian"
    root: Path | None = None  # of a pulled base
    _updated: bool = field(default=False, init=False)

    @cached_property
    def _defaults(self) -> list[str]:
        return _default_lines(self.suite, self.architecture, self.cache)

    @cached_property
    def _mirrors(self) -> tuple[str, str] | None:
        """The user's, of the main archive and of the security updates, which are never dropped."""
        given = os.environ.get(f"PODBAKE_{self.vendor.upper()}_MIRROR", "")
        if os.path.isfile(given):  # a sources.list
            given = " ".join(_ADDRESS.findall(Path(given).read_text("utf-8")))
        if not (mirrors := [each.rstrip("/") for each in given.split()]):
            return None
        with downloader() as client:
            for mirror in (*mirrors[::-1], f"{mirrors[0]}-security"):
                release = f"{mirror}/dists/{self.suite}-security/InRelease"
                local = release.startswith("file:")
                if os.path.exists(urlsplit(release).path) if local else client.reaches(release):
                    return mirrors[0], mirror
        return mirrors[0], self._defaults[-1].split()[1]

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The files of sources.list.d, by name."""
        found: dict[str, str] = {}
        for pattern in ("sources.list", "sources.list.d/*.list", "sources.list.d/*.sources"):
            for path in sorted((self.root / "etc/apt").glob(pattern)) if self.root else ():
                text = "" if path.is_symlink() else path.read_text("utf-8", "replace")
                if _ADDRESS.search(text := re.sub(r"(?m)^\s*#.*\n?", "", text)):
                    text = re.sub(r"(?i)(signed-by[=:] *)/", rf"\1{self._folder}/base/", text)
                    found[f"{len(found)}{path.suffix}"] = _ADDRESS.sub(self._mirrored, text)
        if found:
            return found
        if not self._mirrors:
            return {"0.list": "\n".join(self._defaults)}
        main, security = self._mirrors
        suites = ((main, ""), (main, "-updates"), (security, "-security"))
        return {"0.list": "".join(f"deb {url} {self.suite}{end} main\n" for url, end in suites)}

    def _mirrored(self, address: re.Match[str]) -> str:
        if not self._mirrors or _domain(address[0]) != _domain(self._defaults[0].split()[1]):
            return address[0]
        return self._mirrors["security" in address[0]]

    @cached_property
    def _addresses(self) -> list[str]:
        found = _ADDRESS.findall("\n".join(self._sources.values()))
        return list(dict.fromkeys(address.rstrip("/") for address in found))

    @cached_property
    def _folder(self) -> Path:
        base = self.root and self.root.parent.name
        return self.cache.root / "apt" / key_of(self.suite, self.architecture.name, base)

    def fetch(self, pins: Collection[SystemPin]) -> dict[SystemPin, list[str]]:
        """From the cache, the mirror or the snapshot service. Gives those that none of them has."""
        wanted = {pin.sha256: partial(self._places, pin) for pin in pins}
        failed = fetch_all(wanted, "Debian package", self.cache, self.progress)
        return {pin: failed[pin.sha256] for pin in pins if pin.sha256 in failed}

    def _places(self, pin: SystemPin, client: "Downloader") -> Iterator[str]:
        with self.cache.lock(f"apt-{self._folder.name}"):  # so that one thread works them out
            addresses = self._addresses
        is_update = pin.file.startswith("pool/updates/")
        for address in sorted(addresses, key=lambda address: ("security" in address) != is_update):
            yield f"{address}/{quote(pin.file)}"
        if self.vendor != "debian":
            return
        service = os.environ.get("PODBAKE_DEBIAN_SNAPSHOTS", "").rstrip("/")
        service = service or f"https://snapshot.{_domain(self._defaults[0].split()[1])}"
        listing = f"{service}/mr/binary/{quote(pin.name)}/{quote(pin.version)}/binfiles"
        try:
            files = json.loads(client.text(listing))["result"] if client.reaches(listing) else []
            fits = (self.architecture.name, "all")
            hashes = [quote(each["hash"]) for each in files if each["architecture"] in fits]
        except (ValueError, KeyError, TypeError):
            hashes = []
        yield from (f"{service}/file/{each}" for each in hashes)

    def resolve(self, asked: Sequence[str], kept: Mapping[str, SystemPin]) -> dict[str, SystemPin]:
        """What must be installed, in the `kept` versions wherever those can still be had."""
        if not shutil.which("apt-get"):
            raise OutOfReach("locking Debian's packages needs apt", "Lock on Debian or Ubuntu.")
        sources = self._sources
        with self.cache.lock(f"apt-{self._folder.name}"):
            self._update(sources)
            (self._folder / "etc/apt/preferences").write_text(
                "".join(
                    f"Package: {pin.name}\nPin: version {pin.version}\nPin-Priority: 1001\n\n"
                    for pin in kept.values()
                )
            )
            try:
                found = self._install(asked, [])
            except Conflict:
                found = {}
        superseded = [pin for name, pin in kept.items() if found and found.get(name, pin) != pin]
        if found and not superseded:
            return found
        # What has left the archive's lists is offered to apt as a file.
        offered = superseded or list(kept.values())
        gone = self.fetch(offered)
        with self.cache.lock(f"apt-{self._folder.name}"):
            return self._install(asked, [pin for pin in offered if pin not in gone])

    def _apt(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        environment = {**os.environ, "APT_CONFIG": str(self._folder / "apt.conf"), "LC_ALL": "C"}
        return subprocess.run(
            ["apt-get", "-qq", *arguments], env=environment, capture_output=True, text=True
        )

    def _update(self, sources: Mapping[str, str]) -> None:
        if self._updated:
            return
        folder = self._folder
        shutil.rmtree(folder / "etc", ignore_errors=True)
        for name in ("sources.list.d", "apt.conf.d", "preferences.d", "trusted.gpg.d"):
            (folder / "etc/apt" / name).mkdir(parents=True)
        for name in ("var/lib/apt/lists/partial", "var/cache/apt/archives/partial"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "etc").chmod(0o700)  # a mirror's address may hold a password
        for name, text in sources.items():
            (folder / "etc/apt/sources.list.d" / name).write_text(text + "\n", encoding="utf-8")
        keys, status = [_KEYS], b""
        if self.root:
            (folder / "base").unlink(missing_ok=True)
            (folder / "base").symlink_to(self.root)
            keys += [
                *self.root.glob("etc/apt/trusted.gpg"),
                *self.root.glob("etc/apt/trusted.gpg.d/*"),
            ]
            status = (self.root / "var/lib/dpkg/status").read_bytes()
        for number, key in enumerate(each for each in keys if each.is_file()):
            shutil.copyfile(key, folder / f"etc/apt/trusted.gpg.d/{number}{key.suffix}")
        (folder / "etc/status").write_bytes(status)
        (folder / "apt.conf").write_text(self._configuration(), encoding="utf-8")
        with self.progress.step(f"Reading the package lists of {self.suite}"):
            done = self._apt("update", "--error-on=any")
        if done.returncode:
            said = "\n".join(redact(done.stderr).splitlines()[-6:])
            raise OutOfReach(
                f"cannot read the package lists of {self.suite}:\n{said}", _MIRROR_HINT
            )
        self._updated = True

    def _configuration(self) -> str:
        """Of the host's own, only what says how to reach an archive."""
        dump = ["apt-config", "dump", "--no-empty", "Acquire"]
        hosts = subprocess.run(dump, capture_output=True, text=True).stdout.splitlines()
        reaching = re.compile(r"Acquire::(https?::|Check-|Retries|ForceIPv)", re.IGNORECASE)
        settings = {
            "Dir": self._folder,
            "Dir::State::status": self._folder / "etc/status",
            "Dir::Etc::netrc": "/etc/apt/auth.conf",
            "Dir::Etc::netrcparts": "/etc/apt/auth.conf.d",
            "APT::Architecture": self.architecture.name,
            "APT::Architectures": self.architecture.name,
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": pwd.getpwuid(os.geteuid()).pw_name,
            "Acquire::Languages": "none",
            "Acquire::ForceHash": "sha256",
            "Debug::NoLocking": "true",
        }
        own = (f'{name} "{value}";' for name, value in settings.items())
        return "\n".join([*filter(reaching.match, hosts), *own, ""])

    def _install(self, asked: Sequence[str], offered: Sequence[SystemPin]) -> dict[str, SystemPin]:
        with self.cache.scratch() as scratch:
            for pin in offered:
                # No link, as apt takes the kind of file from its real name.
                shutil.copyfile(downloaded(pin.sha256, self.cache), scratch / f"{pin.name}.deb")
            files = (f"--with-source={scratch}/{pin.name}.deb" for pin in offered)
            # Otherwise a misspelt name with a dot or a plus is taken for a regular expression.
            exactly = "-oAPT::Cmd::Pattern-Only=true"
            done = self._apt(*files, exactly, "-q=1", "--print-uris", "--yes", "install", *asked)
        said = redact(done.stdout + done.stderr)
        if unknown := re.findall(r"locate package (\S+)|Package '(\S+)' has no installation", said):
            names = ", ".join("".join(each) for each in unknown)
            raise InputError(
                f"{self.suite} has no package {names}", "Correct `packages` in the profile."
            )
        if done.returncode:
            unmet = "\n".join(
                said[said.find("The following packages have unmet") :].splitlines()[-12:]
            )
            raise Conflict(f"apt cannot install these together:\n{unmet}", "Change `packages`.")
        known = {(pin.name, pin.version): pin for pin in offered}
        found = {}
        for line in re.findall(r"(?m)^'.+", done.stdout):
            if not (listed := _LISTED.match(line)):
                raise PodbakeError(f"apt named a file that is no package: {redact(line)}")
            address, name, version, sha256 = listed.groups()
            version = unquote(version)
            found[name] = known.get((name, version)) or self._pin(address, name, version, sha256)
        return found

    def _pin(self, address: str, name: str, version: str, sha256: str | None) -> SystemPin:
        if not sha256:
            raise PodbakeError(f"{redact(address)} has no sha256 in its archive", _MIRROR_HINT)
        archive = max(
            (a for a in map(_bare, self._addresses) if _bare(address).startswith(f"{a}/")), key=len
        )
        file = posixpath.normpath(_bare(address).removeprefix(f"{archive}/"))
        return SystemPin(name, version, sha256, file)
