"""Files that are locked by hash: Debian's packages, Pythons, and downloads."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.core.progress import Progress
from podbake.core.text import counted, redact
from podbake.images.image import Layer
from podbake.resolver.wheels import WheelStore

if TYPE_CHECKING:
    from podbake.resolver.download import Downloader

_AT_ONCE = 6
Addresses = Callable[["Downloader"], Iterable[str]]  # where one file may be, the likeliest first


def downloaded(sha256: str, cache: Cache) -> Path:
    return WheelStore(cache).cache.blob_path(sha256)


@contextmanager
def downloader() -> Iterator["Downloader"]:
    from podbake.resolver.download import Downloader
    from podbake.resolver.sources import user_sources

    with closing(Downloader(user_sources())) as client:
        yield client


def fetch_all(
    wanted: Mapping[str, Addresses], noun: str, cache: Cache, progress: Progress
) -> dict[str, list[str]]:
    """Bring files into the cache by their sha256. Gives, for each that it could not, why not."""
    store = WheelStore(cache).cache
    if not (missing := [sha256 for sha256 in wanted if not store.has_blob(sha256)]):
        return {}
    from concurrent.futures import ThreadPoolExecutor

    def fetch(sha256: str) -> list[str] | None:
        causes = []
        for address in wanted[sha256](client):
            try:
                actual = client.fetch(address, scratch / sha256, advance)
            except (PodbakeError, FileNotFoundError) as error:
                causes.append(redact(getattr(error, "message", f"{address}: no such file")))
                continue
            if actual == sha256:
                store.adopt_blob(scratch / sha256, sha256)
                return None
            causes.append(f"{redact(address)}: its sha256 is {actual}, not {sha256}")
        return causes

    with (
        progress.step(f"Fetching {counted(len(missing), noun)}") as advance,
        store.scratch() as scratch,
        downloader() as client,
        ThreadPoolExecutor(_AT_ONCE) as pool,
    ):
        results = zip(missing, pool.map(fetch, missing), strict=True)
        return {sha256: causes for sha256, causes in results if causes is not None}


def keep_with(layer: Layer, hashes: Iterable[str], cache: Cache) -> None:
    """Pruning keeps these while it keeps the layer: a mirror may not have them for long."""
    cache.remember("downloads", layer.digest[7:], {"digest": layer.digest, "files": sorted(hashes)})
