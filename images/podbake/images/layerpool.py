"""Making or reading many layers, a process for each core."""

import gc
import operator
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
    if sum(layer.size for layer in layers) < _WORTH_A_POOL:
        for layer in layers:
            job(layer, cache)
        return
    with cache.scratch() as scratch:

        def jobs() -> Iterator[tuple[Job, int]]:
            for layer in layers:
                yield partial(job, _on_disk(layer, scratch), cache), layer.size

        run_jobs(jobs(), sum(layer.size for layer in layers), progress, title)


def run_jobs(jobs: Iterable[tuple[Job, int]], total: int, progress: Progress, title: str) -> None:
    """Each comes with its share of the `total` bytes, and leaves its result in the cache.

    A third of the work on a layer is Python's own, which threads can only take in turn.
    """
    forks = total >= _WORTH_A_POOL and _may_fork()  # before a progress bar starts its thread
    with progress.step(title, total) as advance:
        ordered = sorted(jobs, key=lambda pair: -pair[1])
        workers = min(len(ordered), usable_cores(), _MAX_WORKERS)
        if forks and workers > 1:
            _in_processes(ordered, workers, advance, title)
            return
        with ThreadPoolExecutor(workers) as pool:
            done = pool.map(operator.call, [job for job, _ in ordered])
            for _, (_, weight) in zip(done, ordered, strict=True):
                advance(weight)


def _may_fork() -> bool:
    """A fork would hold for ever the locks of a calling program's other threads."""
    import multiprocessing

    return threading.active_count() == 1 and not multiprocessing.current_process().daemon


def _in_processes(
    jobs: Sequence[tuple[Job, int]], workers: int, advance: Advance, title: str
) -> None:
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    # A fork inherits the jobs, so they need not be pickled.
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(workers, context, initializer=_start_worker, initargs=(jobs,))
    try:
        futures = []
        for number, (_, weight) in enumerate(jobs):
            futures.append(pool.submit(_run_inherited, number))
            futures[-1].add_done_callback(partial(_report, advance, weight))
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
    gc.disable()  # it is short-lived, and keeps most of the objects that it makes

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
