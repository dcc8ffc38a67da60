"""The worker's side of the protocol: load a model once, then read pages until the pool hangs up.

Requests have an `id`, which the reply repeats beside `result` or `error`. The first one loads.
"""

import faulthandler
import importlib
import os
import queue
import runpy
import threading
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from podbake.runtime.channel import Channel, Json, error_reply, frame_head
from podbake.runtime.errors import OcrError, PageFailed
from podbake.runtime.workers.protocol import Job, Model


def _receive(channel: Channel) -> tuple[Json, bytes]:
    try:
        return channel.receive()
    except OSError:
        os._exit(0)


def _answer(channel: Channel, identifier: int, work: Callable[..., Json], *arguments: Any) -> bool:
    """Send what `work` returns, or why it failed."""
    failure = None
    try:
        reply = frame_head({"id": identifier, "result": work(*arguments)})
    except OcrError as error:
        failure = error_reply(error)
    except Exception as error:
        traceback.print_exception(error)
        failure = error_reply(PageFailed(f"{type(error).__name__}: {error}"[:2000]))
    channel.send(frame_head({"id": identifier, **failure}) if failure else reply)
    return not failure


class _Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._model: Model
        self._waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._jobs: dict[int, Job] = {}

    def load(self, module: str, config: Json) -> Json:
        if module.endswith(".py"):
            self._model = runpy.run_path(module)["load"](config)
        else:
            self._model = importlib.import_module(f"podbake.runtime.workers.{module}").load(config)
        return dict(self._model.info)

    def listen(self) -> NoReturn:
        while True:
            message, pixels = _receive(self._channel)
            if "cancel" not in message:
                width, height = message["size"]
                job = Job(message["mode"], width, height, pixels, message["options"])
                self._jobs[message["id"]] = job
                self._waiting.put(message["id"])
            elif abandoned := self._jobs.get(message["cancel"]):
                abandoned.cancelled.set()

    def work(self) -> NoReturn:
        while True:
            identifier = self._waiting.get()
            _answer(self._channel, identifier, self._model.read, self._jobs[identifier])
            del self._jobs[identifier]


def serve(module: str, descriptor: int) -> None:
    faulthandler.enable()
    channel = Channel(descriptor)
    first, _ = _receive(channel)
    worker = _Worker(channel)
    if not _answer(channel, first["id"], worker.load, module, first["config"]):
        return
    for target in (worker.listen, *[worker.work] * (first["lanes"] - 1)):
        threading.Thread(target=target, daemon=True).start()
    # Some libraries work only in the thread that loaded them.
    worker.work()
