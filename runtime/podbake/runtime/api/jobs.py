"""Documents that are read in the background, for clients that poll. They live in memory."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from podbake.runtime.api.queue import RETRY_AFTER_S, Ticket
from podbake.runtime.api.shapes import JobError, JobReply
from podbake.runtime.errors import Busy, NotFound
from podbake.runtime.results import Document
from podbake.runtime.settings import SettingsStore

_UPLOADS_KEPT = 16  # of finished jobs, for previews of their pages
_COLLECTION_GRACE_S = 10


@dataclass
class Job:
    filename: str
    upload: BinaryIO
    ticket: Ticket
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    task: asyncio.Task[None] = field(init=False)
    result: Document | None = None
    error: JobError | None = None
    finished_at: float | None = None
    collected: bool = False

    def reply(self) -> JobReply:
        running = self.finished_at is None
        stage: Literal["reading", "extracting"] = "extracting" if self.result else "reading"
        return JobReply(
            id=self.id,
            status="running" if running else "failed" if self.error else "done",
            stage=stage if running else None,
            filename=self.filename,
            num_pages=self.ticket.pages,
            pages_done=self.ticket.done,
            result=None if running else self.result,
            error=self.error,
        )


class Jobs:
    def __init__(self, store: SettingsStore) -> None:
        self._store = store
        self._jobs: dict[str, Job] = {}

    @property
    def running(self) -> int:
        return sum(job.finished_at is None for job in self._jobs.values())

    @property
    def awaited(self) -> bool:
        """Whether a job runs, or has only just finished and its client has yet to come for it."""
        return any(
            job.finished_at is None
            or (not job.collected and time.monotonic() - job.finished_at < _COLLECTION_GRACE_S)
            for job in self._jobs.values()
        )

    def check_room(self) -> None:
        """A result that nobody has fetched is never dropped to make room."""
        waiting = sum(not job.collected for job in self._finished())
        if waiting >= self._store.current.max_finished_jobs:
            raise Busy(
                f"{waiting} finished jobs wait to be fetched",
                "Fetch or delete them.",
                retry_after=RETRY_AFTER_S,
            )

    def add(self, job: Job) -> None:
        self._jobs[job.id] = job
        job.task.add_done_callback(lambda _: self._finish(job))

    def get(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise NotFound("There is no such job", "It has expired, or the pod has restarted.")
        return self._jobs[job_id]

    async def delete(self, job: Job) -> None:
        job.task.cancel()
        await asyncio.wait([job.task])
        self._forget(job.id)

    def cancel(self) -> None:
        for job in self._jobs.values():
            job.task.cancel()

    async def close(self) -> None:
        await asyncio.gather(*map(self.delete, list(self._jobs.values())))

    def _finished(self) -> list[Job]:
        """The newest first."""
        finished = (job for job in self._jobs.values() if job.finished_at is not None)
        return sorted(finished, key=lambda job: job.finished_at or 0, reverse=True)

    def _finish(self, job: Job) -> None:
        settings = self._store.current
        job.finished_at = time.monotonic()
        if job.task.cancelled():
            job.error = JobError(status=503, detail="The job was stopped before it finished")
        elif job.error:
            job.error.detail = self._store.advised(job.error.detail)
        asyncio.get_running_loop().call_later(settings.job_ttl_s, self._forget, job.id)
        finished = self._finished()
        for older in finished[_UPLOADS_KEPT:]:
            older.upload.close()
        for older in finished[settings.max_finished_jobs :]:
            if older.collected:
                self._forget(older.id)

    def _forget(self, job_id: str) -> None:
        if job := self._jobs.pop(job_id, None):
            job.upload.close()
