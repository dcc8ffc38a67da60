"""The worker's side of the protocol: load a model once, then read pages until the pool hangs up."""

import faulthandler
import importlib
import json
import os
import queue
import runpy
import socket
import threading
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from podbake.runtime.workers.protocol import LENGTHS, Job, Json, Model, WorkerError, frame_head


class _Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._incoming = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def receive(self) -> tuple[Json, bytes]:
        text_bytes, pixel_bytes = LENGTHS.unpack(self._exactly(LENGTHS.size))
        return json.loads(self._exactly(text_bytes)), self._exactly(pixel_bytes)

    def _exactly(self, count: int) -> bytes:
        try:
            content = self._incoming.read(count)
        except OSError:
            os._exit(0)
        if len(content) < count:
            os._exit(0)
        return content

    def answer(self, identifier: int, work: Callable[..., Json], *arguments: Any) -> bool:
        """Send what `work` returns, or why it failed."""
        try:
            reply, worked = frame_head({"id": identifier, "result": work(*arguments)}), True
        except Exception as error:
            reply, worked = frame_head({"id": identifier, "error": _describe(error)}), False
        with self._sending:
            self._socket.sendall(reply)
        return worked


def _describe(error: Exception) -> Json:
    if isinstance(error, WorkerError):
        return {"message": str(error), "hint": error.hint, "kind": error.kind}
    traceback.print_exception(error)
    return {"message": f"{type(error).__name__}: {error}"[:2000], "hint": "", "kind": "page"}


class _Worker:
    def __init__(self, channel: _Channel) -> None:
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
            message, pixels = self._channel.receive()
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
            self._channel.answer(identifier, self._model.read, self._jobs[identifier])
            del self._jobs[identifier]


def serve(module: str, descriptor: int) -> None:
    faulthandler.enable()
    channel = _Channel(descriptor)
    first, _ = channel.receive()
    worker = _Worker(channel)
    if not channel.answer(first["id"], worker.load, module, first["config"]):
        return
    for target in (worker.listen, *[worker.work] * (first["lanes"] - 1)):
        threading.Thread(target=target, daemon=True).start()
    # Some libraries work only in the thread that loaded them.
    worker.work()
