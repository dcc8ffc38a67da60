"""Making or reading many layers, a process for each core."""

import gc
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
from podbake.core.progress import Advance, Progress
from podbake.images.contents import CHUNK
from podbake.images.image import Layer

_WORTH_A_POOL = 4 << 20
_MAX_WORKERS = 8
Job = Callable[[], None]
_inherited: list[Job] = []  # in a worker


def each_layer(
    job: Callable[[Layer, Cache], None],
    layers: Sequence[Layer],
    cache: Cache,
    progress: Progress,
    title: str,
) -> None:
    """Run a job, which leaves its result in the cache, on each layer."""
    layers = list(dict.fromkeys(layers))
    total = sum(layer.size for layer in layers)
    if total < _WORTH_A_POOL:
        for layer in layers:
            job(layer, cache)
        return
    with cache.scratch() as scratch, progress.step(title, total) as advance:
        jobs = [(partial(job, _on_disk(layer, scratch), cache), layer.size) for layer in layers]
        run_jobs(jobs, advance, title)


def run_jobs(jobs: Sequence[tuple[Job, int]], advance: Advance, title: str) -> None:
    """Each comes with its weight in bytes, and leaves its result in the cache.

    A third of the work on a layer is Python's own, which threads could only take in turn.
    """
    workers = min(len(jobs), usable_cores(), _MAX_WORKERS)
    if workers < 2 or sum(weight for _, weight in jobs) < _WORTH_A_POOL:
        for job, weight in jobs:
            job()
            advance(weight)
        return
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    # A fork inherits the jobs, so they need not be pickled.
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(workers, context, initializer=_start_worker, initargs=(jobs,))
    try:
        futures = []
        for number in sorted(range(len(jobs)), key=lambda number: -jobs[number][1]):
            futures.append(pool.submit(_run_inherited, number))
            futures[-1].add_done_callback(partial(_report, advance, jobs[number][1]))
        for future in futures:
            future.result()
    except BrokenExecutor as error:
        raise PodbakeError(
            f"{title}: a worker process was killed", "Free some memory, then run it again."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _run_inherited(number: int) -> None:
    """Ctrl-C unwinds the job, which removes its scratch folder, and cancels those to come."""
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if not _inherited:
            raise KeyboardInterrupt
        _inherited[number]()
    except KeyboardInterrupt:
        _inherited.clear()
        raise
    finally:
        _defer_interrupts()


def _defer_interrupts() -> None:
    signal.signal(signal.SIGINT, lambda *_: _inherited.clear())


def _report(advance: Advance, size: int, _future: object) -> None:
    advance(size)


def _start_worker(jobs: Sequence[tuple[Job, int]]) -> None:
    import multiprocessing

    _inherited[:] = (job for job, _ in jobs)
    gc.disable()  # it is short-lived, and makes many objects but no cycles

    def watch() -> None:
        """A worker that outlived its parent would hold the cache's locks for ever."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _defer_interrupts()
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
