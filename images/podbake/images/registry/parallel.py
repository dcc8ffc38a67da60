"""Moving several blobs at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from podbake.core.progress import Advance

T = TypeVar("T")
R = TypeVar("R")
CHUNK = 1 << 20
_STREAMS = 5


class _Abandoned(Exception):
    """Another transfer failed, or the user interrupted."""


def in_parallel(move: Callable[[T, Advance], R], items: Sequence[T], advance: Advance) -> list[R]:
    """The results in order. After a failure, the others stop at their next chunk."""
    abandoned = threading.Event()

    def advance_or_stop(amount: int) -> None:
        if abandoned.is_set():
            raise _Abandoned
        advance(amount)

    with ThreadPoolExecutor(_STREAMS) as pool:
        futures = [pool.submit(move, item, advance_or_stop) for item in items]
        try:
            for future in as_completed(futures):
                future.result()
        except BaseException:
            abandoned.set()
            pool.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


class HighWater:
    """Reports each byte of a transfer once, however often it is sent."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._mark = 0

    def reach(self, position: int) -> None:
        self._advance(max(0, position - self._mark))
        self._mark = max(self._mark, position)
