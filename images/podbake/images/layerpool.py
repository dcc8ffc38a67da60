"""Doing one job on many layers, a process for each core."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.core.platform import usable_cores
from podbake.core.progress import Progress
from podbake.images.contents import CHUNK
from podbake.images.image import Layer

_WORTH_A_POOL = 4 << 20
_MAX_WORKERS = 8


def each_layer(
    job: Callable[[Layer, Cache], None],
    layers: Sequence[Layer],
    cache: Cache,
    progress: Progress,
    title: str,
) -> None:
    """Run a job, which leaves its result in the cache, on each layer."""
    layers = sorted(set(layers), key=lambda layer: -layer.size)
    total = sum(layer.size for layer in layers)
    if total < _WORTH_A_POOL:
        for layer in layers:
            job(layer, cache)
        return
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    workers = min(len(layers), usable_cores(), _MAX_WORKERS)
    context = multiprocessing.get_context("fork")
    with cache.scratch() as scratch, progress.step(title, total) as advance:
        pool = ProcessPoolExecutor(workers, context, initializer=_follow_parent)
        try:
            futures = []
            for layer in layers:
                futures.append(pool.submit(job, _on_disk(layer, scratch), cache))
                futures[-1].add_done_callback(partial(_report, advance, layer.size))
            for future in futures:
                future.result()
        except BrokenExecutor as error:
            raise PodbakeError(
                f"{title}: a worker process was killed", "Free some memory, then run it again."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def _report(advance: Callable[[int], None], size: int, _future: object) -> None:
    advance(size)


def _follow_parent() -> None:
    """A worker that outlived its parent would hold the cache's locks for ever."""
    import multiprocessing

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    threading.Thread(target=watch, daemon=True).start()


def _on_disk(layer: Layer, scratch: Path) -> Layer:
    """The same layer, opened from a file: a connection cannot cross into a worker."""
    with layer.open() as blob:
        path = getattr(blob, "name", None)
        if not (isinstance(path, str) and os.path.isfile(path)):
            path = str(scratch / os.urandom(8).hex())
            with open(path, "wb") as copy:
                shutil.copyfileobj(blob, copy, CHUNK)
    opener = cast(Callable[[], BinaryIO], partial(open, path, "rb"))
    return replace(layer, open=opener, annotations={})
