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


def serve(module: str, descriptor: int) -> None:
    faulthandler.enable()
    channel = Channel(descriptor)
    waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
    jobs: dict[int, Job] = {}
    model: Model

    def load(config: Json) -> Json:
        nonlocal model
        if module.endswith(".py"):
            model = runpy.run_path(module)["load"](config)
        else:
            model = importlib.import_module(f"podbake.runtime.workers.{module}").load(config)
        return dict(model.info)

    def listen() -> NoReturn:
        while True:
            message, pixels = _receive(channel)
            if "cancel" not in message:
                width, height = message["size"]
                job = Job(message["mode"], width, height, pixels, message["options"])
                jobs[message["id"]] = job
                waiting.put(message["id"])
            elif abandoned := jobs.get(message["cancel"]):
                abandoned.cancelled.set()

    def work() -> NoReturn:
        while True:
            identifier = waiting.get()
            _answer(channel, identifier, model.read, jobs[identifier])
            del jobs[identifier]

    first, _ = _receive(channel)
    if _answer(channel, first["id"], load, first["config"]):
        for target in (listen, *[work] * (first["lanes"] - 1)):
            threading.Thread(target=target, daemon=True).start()
        # Some libraries work only in the thread that loaded them.
        work()
