"""Released names that the package no longer uses, with their released arguments."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from podbake.runtime.batch import local, messages, plan, pods, worker
from podbake.runtime.batch.messages import Emit, Lost, Task, WorkerConfig
from podbake.runtime.batch.outputs import Publisher
from podbake.runtime.batch.queue import Lease

FORMAT = 1  # of the queue
LONGEST_MESSAGE = 1 << 30


class Desk(Publisher):
    def task(self, lease: Lease) -> Task:
        return self.catalog.task(lease)

    def objection(self, lease: Lease) -> str | None:
        return self.catalog.file_changed(lease)


def _released(function: Callable[..., Any], old: str, new: str) -> Callable[..., Any]:
    """The function, with one parameter under its released name."""

    def call(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **{new if k == old else k: v for k, v in named.items()})

    async def awaited(*arguments: Any, **named: Any) -> Any:
        return await call(*arguments, **named)

    found = inspect.signature(function).parameters.values()
    renamed = [each.replace(name=old) if each.name == new else each for each in found]
    wrapper = awaited if inspect.iscoroutinefunction(function) else call
    vars(wrapper)["__signature__"] = inspect.Signature(renamed)
    return wrapper


live = _released(messages.run_transport, "life", "transport")
execute = _released(worker.handle_tasks, "trade", "handler")
local_life = _released(local.run_local, "brief", "config")
pod_life = _released(pods.run_on_pod, "brief", "config")
readers = _released(plan.reading_workers, "brief", "config")
extractors = _released(plan.extraction_workers, "brief", "config")


async def ray_life(
    brief: WorkerConfig, resources: dict[str, float], tasks: asyncio.Queue[Task], emit: Emit
) -> Lost:
    from podbake.runtime.batch.cluster import run_on_ray  # Ray may not be installed

    return await run_on_ray(brief, resources, tasks, emit)
