"""Tasks that run on while nobody awaits them, or although their caller is cancelled."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from podbake.runtime.errors import OcrError

T = TypeVar("T")
log = logging.getLogger(__name__)


def _log_unexpected(error: BaseException) -> None:
    if not isinstance(error, OcrError):
        log.error("A background task failed", exc_info=error)


async def see_through(task: asyncio.Future[Any]) -> None:
    """Wait until `task` has ended. A cancel of the caller is held back until then."""
    cancel = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel:
        raise cancel


class BackgroundTasks(set["asyncio.Task[Any]"]):
    """The tasks that still run. The event loop alone would not keep them from being collected."""

    def __init__(self, on_failure: Callable[[BaseException], None] = _log_unexpected) -> None:
        self._on_failure = on_failure

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)
        return task

    async def cancel(self) -> None:
        """Cancel them all, and return once they have ended."""
        for task in self:
            task.cancel()
        if self:
            await asyncio.wait(self)

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        self.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)
