"""One run of a batch, from taking the output folder to writing its summary."""

import asyncio
import errno
import json
import os
import shutil
import signal
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict

from podbake.core.errors import InputError, PodbakeError
from podbake.runtime.batch import plan, telemetry
from podbake.runtime.batch.catalog import Catalog
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.inputs import InputScan, require_documents, root_of
from podbake.runtime.batch.messages import ReadSettings, WorkerConfig, first_cause
from podbake.runtime.batch.outputs import Publisher, write_json
from podbake.runtime.batch.plan import BatchOptions
from podbake.runtime.batch.queue import QueueName, WorkQueue, get_fact, open_database, set_fact
from podbake.runtime.batch.status import (
    Pace,
    PaceMeter,
    Status,
    status_of,
    steady_state,
    write_summary,
)
from podbake.runtime.batch.supervisor import Supervisor, WorkerSlot
from podbake.runtime.gpu.cards import read_cards
from podbake.runtime.pages import Rasteriser
from podbake.runtime.settings import Settings

_RESUME = "Run the same command again to resume; what was read is kept."


class Stopped(PodbakeError):
    def __init__(self, number: signal.Signals) -> None:
        super().__init__(f"stopped by {number.name}", _RESUME)
        self.exit_status = 128 + number


class Watcher:
    """Shows nothing; the command line subclasses it."""

    def pace(self, pace: Pace) -> None:
        """Called about once a second."""

    def note(self, message: str) -> None:
        """Something that the operator should know."""


def run_batch(options: BatchOptions, settings: Settings, watcher: Watcher) -> Status:
    """Read whatever is not yet read. Failed documents are in the result; a failed run raises."""
    folder = OutputFolder(options.output)
    require_documents(options.source, folder)
    recipe, schema_digest = plan.resolve(options, settings)
    config = WorkerConfig(recipe=recipe, beat_seconds=min(10, options.patience.stale_seconds / 4))
    try:
        with (
            folder.locked(),
            open_database(folder.queue) as db,
            closing(Rasteriser(settings)) as rasteriser,
            plan.reading_workers(options, config, settings, rasteriser) as workers,
        ):
            run = _Run(options, settings, config, db, rasteriser, watcher)
            return asyncio.run(run.until_stopped(workers, schema_digest))
    except (ExceptionGroup, OSError, sqlite3.DatabaseError) as error:
        raise _explained(first_cause(error), folder) from None


def _explained(error: Exception, folder: OutputFolder) -> Exception:
    if isinstance(error, sqlite3.DatabaseError):
        # Where its shared memory cannot grow, SQLite says only that I/O failed.
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL and shutil.disk_usage(folder.root).free:
            return PodbakeError(f"{folder.queue}: {error}", f"Check the disk. {_RESUME}")
    elif not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return error
    return PodbakeError(f"{folder.root}: the disk is full", f"Free some space. {_RESUME}")


class _Run:
    def __init__(
        self,
        options: BatchOptions,
        settings: Settings,
        config: WorkerConfig,
        db: sqlite3.Connection,
        rasteriser: Rasteriser,
        watcher: Watcher,
    ) -> None:
        self._options, self._settings, self._config = options, settings, config
        self._db, self._watcher = db, watcher
        self._folder = folder = OutputFolder(options.output)
        self._queue = queue = WorkQueue(db, options.patience.attempts)
        self._catalog = catalog = Catalog(db, queue, os.fsencode(root_of(options.source)))
        self._publisher = Publisher(catalog, folder, config.recipe, watcher.note)
        self._scan = InputScan(options.source, folder, catalog, queue, rasteriser, watcher.note)
        self._workers: list[WorkerSlot] = []
        self._counting = True

    async def until_stopped(self, readers: list[WorkerSlot], schema_digest: str | None) -> Status:
        await self._resume()
        self._workers += readers
        reading = self._supervisor(readers, ("main", "repair"))
        work = asyncio.create_task(self._work(reading, schema_digest))
        signals: list[signal.Signals] = []

        def stop(number: signal.Signals) -> None:
            if not signals:
                work.cancel()
            signals.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        await asyncio.wait([work])
        steady = steady_state(readers, reading.first_claim_at, reading.last_finish_at)
        if not (work.cancelled() or work.exception()):
            return self._conclude(steady)
        with suppress(OSError, sqlite3.Error):  # the first error is the one to tell
            self._queue.release()
            self._conclude(steady)
        raise (not work.cancelled() and work.exception()) or Stopped(signals[0])

    async def _resume(self) -> None:
        self._folder.sweep()
        set_fact(self._db, "live", "{}")
        self._check_read_settings()
        self._queue.recover()
        await self._scan.review_known(retry_failed=self._options.retry_failed)
        if self._options.retry_failed:
            self._queue.reopen_failed()
        self._catalog.cancel_extractions()
        for record in self._folder.worker_records():
            record.unlink()
        write_json(self._folder.preflight, telemetry.preflight(read_cards()))

    def _check_read_settings(self) -> None:
        recorded, recipe = get_fact(self._db, "recipe"), self._config.recipe
        if recorded is None or not self._catalog.any_page_read():
            set_fact(self._db, "recipe", recipe.model_dump_json())
        elif not self._options.retry_failed and (
            change := plan.describe_change(ReadSettings.model_validate_json(recorded), recipe)
        ):
            raise InputError(
                f"{self._folder.root}: was read with other options ({change})",
                "Give the same options, or another output folder. With --retry-failed, the new"
                " options read only the pages that are still unread.",
            )

    def _supervisor(self, workers: Sequence[WorkerSlot], queues: Sequence[QueueName]) -> Supervisor:
        limits, records = self._options.patience, self._folder.runtime
        return Supervisor(self._queue, queues, workers, limits, self._publisher, records)

    async def _work(self, reading: Supervisor, schema_digest: str | None) -> None:
        async def admit() -> None:
            reading.dispatch()
            await self._scan.admit_new(reading.expect_work, reading.dispatch)
            skipped = {why: asdict(files) for why, files in self._scan.skipped.items()}
            set_fact(self._db, "skipped", json.dumps(skipped))
            self._counting = False
            reading.end_input()

        async with asyncio.TaskGroup() as group:
            sampling = group.create_task(telemetry.record_telemetry(self._folder.telemetry))
            reporting = group.create_task(self._keep_reporting())
            await self._drain(reading, admit)
            if schema_digest:
                await self._extract(schema_digest)
            sampling.cancel()
            reporting.cancel()

    async def _extract(self, schema_digest: str) -> None:
        """After the readers have ended, so that the text model has the GPUs to itself."""
        config = self._config.model_copy(update={"schema_field": self._options.schema})
        workers = plan.extraction_workers(config, self._settings)
        self._workers += workers
        extracting = self._supervisor(workers, ("extract",))

        async def admit() -> None:
            self._catalog.queue_extractions(schema_digest)
            extracting.end_input()

        await self._drain(extracting, admit)

    async def _drain(self, supervisor: Supervisor, admit: Callable[[], Awaitable[None]]) -> None:
        async with asyncio.TaskGroup() as group:
            supervising = group.create_task(supervisor.run())
            group.create_task(self._publisher.publish_until(supervising))
            await admit()

    async def _keep_reporting(self) -> None:
        meter = PaceMeter(self._queue)
        while True:
            await asyncio.sleep(1)
            pace = meter.read(time.monotonic(), self._workers, counting=self._counting)
            live = {"pace": asdict(pace), "workers": [worker.record() for worker in self._workers]}
            set_fact(self._db, "live", json.dumps(live))
            self._watcher.pace(pace)

    def _conclude(self, steady: dict[str, object]) -> Status:
        for worker in self._workers:
            if worker.heard_at or worker.deaths:
                worker.save(self._folder.runtime)
        status = status_of(self._db, running=False)
        if steady["first_batch_started_at"] is None:
            # A run that read nothing must not wipe out the timings of the one that did.
            steady = json.loads(get_fact(self._db, "steady_state") or "null") or steady
        set_fact(self._db, "steady_state", json.dumps(steady))
        write_summary(self._folder.summary, self._db, status, self._workers, steady)
        return status
