"""Bringing locked files into the cache: from folders, addresses and indexes."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.version import Version

from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import copy_hashed, require_room
from podbake.core.progress import Advance, Progress
from podbake.core.text import counted
from podbake.core.torch import TORCH_FAMILY
from podbake.resolver.freshness import lock_source
from podbake.resolver.locate import SUPPLY_HINT, ask_indexes, best_first, sources_of
from podbake.resolver.lock import Lock, Pin
from podbake.resolver.origins import Candidate
from podbake.resolver.profile import Venv
from podbake.resolver.sources import Sources
from podbake.resolver.torch import TorchBinding, bind_torch, is_flavour
from podbake.resolver.wheels import Wheel, WheelStore

_PARALLEL_DOWNLOADS = 6


class Fetcher:
    """What it fetches for each pin, a wheel or else an sdist, collects in `files`."""

    def __init__(self, venv: Venv, lock: Lock, store: WheelStore, progress: Progress) -> None:
        self.venv, self.lock, self.store, self.progress = venv, lock, store, progress
        self.files: dict[str, Wheel] = {}
        self._mismatches: dict[str, InputError] = {}

    @cached_property
    def sources(self) -> Sources:
        sources = sources_of(self.venv)
        return replace(sources, bound={**self.lock.indexes, **sources.bound})

    def _lock_of(self, pin: Pin) -> Path:
        return lock_source(self.venv, adopted=pin.name in self.lock.adopted)

    def mismatch(self, pin: Pin, filename: str, actual: str | None) -> InputError:
        expected, venv = sorted(pin.hashes), self.venv
        more = f" and {len(expected) - 3} more" if len(expected) > 3 else ""
        command = f"run `podbake lock {venv.profile_path.parent} --upgrade-package {pin.name}`"
        path = self._lock_of(pin)
        return InputError(
            f"{filename} does not match its hash in {path}\n"
            f"  expected sha256:{', '.join(expected[:3])}{more}\n"
            f"  actual   sha256:{actual}",
            f"If you trust this file, {command if path == venv.lock_path else 'lock it again'}.",
        )

    def keep(self, pin: Pin, filename: str, file: Path | None, sha256: str) -> bool:
        """A pin with no hashes, which is only now being locked, takes any file."""
        if pin.hashes and sha256 not in pin.hashes:
            self._mismatches[pin.name] = self.mismatch(pin, filename, sha256)
            return False
        if file:
            self.store.cache.adopt_blob(file, sha256)
        pin = replace(pin, hashes=pin.hashes or frozenset([sha256]))
        self.files[pin.name] = self.store.choose(pin, self.venv.target, filename, sha256)
        return True

    def from_folders(self, pins: list[Pin]) -> None:
        by_name = self.sources.local_wheels_by_name()
        with self.store.cache.scratch() as scratch:
            copy = scratch / "wheel"
            for pin in pins:
                files = [Candidate(path.name, str(path)) for path in by_name.get(pin.name, [])]
                for file in best_first(pin, files, self.venv.target):
                    if self.keep(pin, file.filename, copy, copy_hashed(Path(file.location), copy)):
                        break

    def pick(self, pin: Pin, files: list[Candidate], *, sdist: bool = False) -> Candidate:
        """The best wheel; an sdist if that is asked for, or is all that another tool locked."""
        suitable = [] if sdist else best_first(pin, files, self.venv.target)
        if sdist or pin.name in self.lock.adopted:
            suitable += [file for file in files if not file.is_wheel]
        if not suitable:
            raise InputError(
                f"{self._lock_of(pin)}: {pin} has no wheel for {self.venv.target}"
                + (", and no sdist" if sdist or pin.name in self.lock.adopted else ""),
                "Set `python` under [base] to one that it has a wheel for, lock another release, "
                "or leave it out with `exclude`."
                if pin.name in self.lock.adopted
                else SUPPLY_HINT,
            )
        for file in suitable:
            if not (file.sha256 and pin.hashes) or file.sha256 in pin.hashes:
                return file
        raise self.mismatch(pin, suitable[0].filename, suitable[0].sha256)

    def from_locked_addresses(self, pins: list[Pin]) -> None:
        """Where another tool's lock found them, if that is in reach. If not, a mirror may be."""
        listed = {pin: list(self.lock.adopted.get(pin.name, ())) for pin in pins}
        chosen = {pin: self.pick(pin, files) for pin, files in listed.items() if files}
        hosts = {urlsplit(file.location).netloc: file.location for file in chosen.values()}
        reachable = {""}
        if hosts.keys() - reachable and not (self.sources.no_index or self.sources.offline):
            from podbake.resolver.download import Downloader

            with closing(Downloader(self.sources)) as client:
                reachable |= {host for host, url in hosts.items() if host and client.reaches(url)}
            for host in sorted(hosts.keys() - reachable):
                self.progress.note(
                    f"{host.rpartition('@')[2]} is out of reach or wants a login; "
                    "looking for its locked files in your own sources"
                )
        self.download(
            {
                pin: file
                for pin, file in chosen.items()
                if urlsplit(file.location).netloc in reachable
                and ("://" in file.location or Path(file.location).is_file())
            }
        )

    def from_indexes(self, pins: list[Pin], *, sdist: bool = False) -> None:
        from podbake.resolver.uvtool import UvError

        venv, sources = self.venv, self.sources
        may_build = sdist or any(pin.name in self.lock.adopted for pin in pins)
        # A folder's file, which was tried already, would hide the index's file of that name.
        pages = tuple(link for link in sources.find_links if not Path(link).is_dir())
        hidden = any(pin.name in self._mismatches for pin in pins) or not may_build
        binding = TorchBinding(replace(sources, find_links=pages) if hidden else sources)
        for pin in (pin for pin in pins if pin.name in TORCH_FAMILY):
            flavour = venv.torch or Version(pin.version).local
            if is_flavour(flavour):
                binding = bind_torch(flavour, sources, self.progress)
                break
        try:
            options = (*binding.options, *(() if may_build else ("--only-binary", ":all:")))
            files = ask_indexes(pins, venv.target, binding.sources, options)
        except UvError as error:
            raise next(iter(self._mismatches.values()), None) or PodbakeError(
                f"{self._lock_of(pins[0])}: cannot find every locked wheel: {error.message}",
                "Check the network and your index, or put the wheel in a find-links folder.",
            ) from None
        chosen = {pin: self.pick(pin, files.get(pin.name, []), sdist=sdist) for pin in pins}
        self.download(chosen, binding.sources)

    def download(self, chosen: Mapping[Pin, Candidate], sources: Sources | None = None) -> None:
        if not chosen:
            return
        from podbake.resolver.download import Downloader

        sizes = [candidate.size or 0 for candidate in chosen.values()]
        kind = "wheel" if all(file.is_wheel for file in chosen.values()) else "package"
        title = f"Fetching {counted(len(chosen), kind)} for {self.venv.name}"
        cache = self.store.cache
        new = (
            file for file in chosen.values() if not (file.sha256 and cache.has_blob(file.sha256))
        )
        needed = self.store.growth * sum(file.size or 0 for file in new)
        require_room(cache.root, needed, f"the venv {self.venv.name}")

        def download(pin: Pin, scratch: Path, advance: Advance) -> None:
            candidate, file = chosen[pin], scratch / pin.name
            if candidate.sha256 and self.store.cache.has_blob(candidate.sha256):
                advance(candidate.size or 0)
                kept = self.keep(pin, candidate.filename, None, candidate.sha256)
            else:
                sha256 = downloader.fetch(candidate.location, file, advance)
                kept = self.keep(pin, candidate.filename, file, sha256)
            if not kept:
                raise self._mismatches[pin.name]

        with (
            self.progress.step(title, sum(sizes) if all(sizes) else None) as advance,
            self.store.cache.scratch() as scratch,
            ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool,
            closing(Downloader(sources or self.sources)) as downloader,
        ):
            largest_first = sorted(chosen, key=lambda pin: -(chosen[pin].size or 0))
            list(pool.map(lambda pin: download(pin, scratch, advance), largest_first))
