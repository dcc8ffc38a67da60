"""A worker's process. It speaks on the socket that it is given, and holds no state of the run."""

import asyncio
import signal
import socket
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial

from podbake.runtime.batch.execute import ReadingTrade, Trade, execute
from podbake.runtime.batch.local import LONGEST_MESSAGE
from podbake.runtime.batch.messages import Brief, Emit, Event, Lost, Task, end_task, live
from podbake.runtime.batch.own_engine import OwnEngine
from podbake.runtime.engines.hub import Engines
from podbake.runtime.settings import load_settings


async def _life(
    brief: Brief, cleanup: AsyncExitStack, tasks: asyncio.Queue[Task], emit: Emit
) -> Lost:
    language = {"lang": brief.recipe.lang} if brief.recipe.lang else {}
    # The run has a worker for each core, and a queue of its own for repairs.
    settings = load_settings({"tesseract.instances": 1, "deepseek.repair": False, **language})
    engines = Engines(settings)
    cleanup.push_async_callback(engines.close)
    trade: Trade
    if brief.schema_field is None:
        reader = OwnEngine(settings, engines, brief.recipe)
        cleanup.callback(reader.close)
        trade = ReadingTrade(reader)
    else:
        from podbake.runtime.batch.fields import ExtractingTrade
        from podbake.runtime.extraction import Extractor

        trade = ExtractingTrade(Extractor(settings, engines.servers), brief.schema_field)
    await execute(trade, brief.beat_seconds, tasks, emit)


async def _serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=LONGEST_MESSAGE)
    # The driver stops a worker by closing the channel first, and then signals its group.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, writer.transport.abort)
    tasks: asyncio.Queue[Task] = asyncio.Queue()

    def emit(event: Event) -> None:
        if not writer.is_closing():
            writer.write(event.model_dump_json().encode() + b"\n")

    with suppress(asyncio.IncompleteReadError, ConnectionError):
        brief = Brief.model_validate_json(await reader.readuntil())
        async with AsyncExitStack() as cleanup:
            life = asyncio.create_task(live(partial(_life, brief, cleanup), tasks, emit))
            try:
                while True:
                    tasks.put_nowait(Task.model_validate_json(await reader.readuntil()))
            finally:
                await end_task(life)


if __name__ == "__main__":
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    asyncio.run(_serve(connection))
