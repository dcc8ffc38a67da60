"""Reading documents: at once, several at once, or as a job to poll."""

import asyncio
import io
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, BinaryIO

from fastapi import APIRouter, File, Path, Query, Request, Response, UploadFile
from pydantic import BaseModel

from podbake.runtime.api import shapes
from podbake.runtime.api.jobs import Job
from podbake.runtime.api.service import Order, Service, TheService, while_connected
from podbake.runtime.api.shapes import problems
from podbake.runtime.errors import BadRequest, Busy, NotFound, OcrError, PageFailed
from podbake.runtime.pages.rasteriser import path_of
from podbake.runtime.results import Document

router = APIRouter(prefix="/v1/ocr", tags=["reading"])
log = logging.getLogger(__name__)
_BATCH_DOCUMENTS_AT_ONCE = 32
_PREVIEW_DPI, _PREVIEW_PIXELS = 150, 3_000_000
_REFUSALS = problems(400, 413, 429, 503)


def _json(reply: BaseModel, status: int = 200) -> Response:
    return Response(reply.model_dump_json(), status, media_type="application/json")


def _kept(upload: UploadFile) -> BinaryIO:
    """The upload's own nameless file, open beyond the request: a crash leaves nothing of it."""
    descriptor = os.dup(upload.file.fileno())
    upload.file.flush()
    return open(descriptor, "rb")


@contextmanager
def _naming(filename: str | None) -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        raise type(error)(f"{filename or 'file'}: {error.message}", error.hint) from error


def _classified(error: Exception) -> OcrError:
    if isinstance(error, OcrError):
        return error
    log.error("A document failed", exc_info=error)
    return shapes.internal_error(error)


async def _read(service: Service, upload: UploadFile, order: Order) -> Document:
    with _naming(upload.filename), _kept(upload) as file:
        async with service.deadline():
            ticket = await service.admit(path_of(file), order.options.pages)
            try:
                document = await service.read(path_of(file), order, ticket)
                await service.extract(document, order)
            finally:
                service.queue.release(ticket)
    return document


@router.post(
    "",
    response_model=Document,
    responses={
        **_REFUSALS,
        **problems(504),
        502: {"model": shapes.UnreadDocument | shapes.Problem, "description": "No text was read"},
    },
)
async def read_document(
    form: Annotated[shapes.OcrForm, File()], request: Request, service: TheService
) -> Response:
    """Read a PDF or an image."""
    order = service.order(form)
    document = await while_connected(request.receive, _read(service, form.file, order))
    if document.lost:
        error = shapes.Reason(message=shapes.why_lost(document), type="ocr_unread")
        return _json(shapes.UnreadDocument(**dict(document), error=error), 502)
    return _json(document)


@router.post("/batch", response_model=shapes.BatchReply, responses=_REFUSALS)
async def read_documents(
    form: Annotated[shapes.BatchForm, File()], request: Request, service: TheService
) -> Response:
    """Read several files. Each succeeds or fails alone; results are in upload order."""
    order, turns = service.order(form), asyncio.Semaphore(_BATCH_DOCUMENTS_AT_ONCE)

    async def read_one(upload: UploadFile) -> shapes.FileRead | shapes.FileFailed:
        filename = upload.filename or ""
        try:
            async with turns:
                document = await _read(service, upload, order)
            if document.lost:
                raise PageFailed(shapes.why_lost(document))
        except Exception as error:
            failure = _classified(error)
            return shapes.FileFailed(filename=filename, error=failure.detail, status=failure.status)
        return shapes.FileRead(**dict(document), filename=filename)

    async def read_all() -> list[shapes.FileRead | shapes.FileFailed]:
        results = await asyncio.gather(*map(read_one, form.files))
        for number, result in enumerate(results):
            # The batch's own files may have filled the queue.
            if isinstance(result, shapes.FileFailed) and result.status == Busy.status:
                results[number] = await read_one(form.files[number])
        return results

    results = await while_connected(request.receive, read_all())
    num_ok = sum(isinstance(result, shapes.FileRead) for result in results)
    return _json(shapes.BatchReply(num_files=len(results), num_ok=num_ok, results=results))


async def _run(service: Service, job: Job, order: Order) -> None:
    try:
        with _naming(job.filename):
            job.result = await service.read(path_of(job.upload), order, job.ticket)
        if job.result.lost:
            raise PageFailed(shapes.why_lost(job.result))
        await service.extract(job.result, order)
    except Exception as error:
        job.error = shapes.job_error(_classified(error))


@router.post("/jobs", status_code=202, responses=_REFUSALS)
async def submit_job(
    form: Annotated[shapes.OcrForm, File()], response: Response, service: TheService
) -> shapes.JobReply:
    """Start reading a document, and answer at once with a job to poll."""
    order = service.order(form)
    service.jobs.check_room()
    with _naming(form.file.filename), ExitStack() as on_refusal:
        file = on_refusal.enter_context(_kept(form.file))
        ticket = await service.admit(path_of(file), order.options.pages)
        job = Job(form.file.filename or "", file, ticket)
        on_refusal.pop_all()
    job.task = asyncio.create_task(_run(service, job, order))
    job.task.add_done_callback(lambda _: service.queue.release(job.ticket))
    service.jobs.add(job)
    response.headers["Location"] = f"/v1/ocr/jobs/{job.id}"
    return job.reply()


@router.get("/jobs/{job_id}", response_model=shapes.JobReply, responses=problems(404))
async def get_job(
    job_id: str,
    service: TheService,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for its end")] = 0,
) -> Response:
    """A job's progress, and its result once it has finished."""
    job = service.jobs.get(job_id)
    await asyncio.wait([job.task], timeout=wait)
    job.collected = job.finished_at is not None
    return _json(job.reply())


@router.post("/jobs/{job_id}/cancel", response_model=shapes.JobReply, responses=problems(404))
async def cancel_job(job_id: str, service: TheService) -> Response:
    """Stop a job, but keep it. If only its fields were still to come, `result` has its text."""
    service.jobs.get(job_id).task.cancel()
    return await get_job(job_id, service, wait=60)


@router.delete("/jobs/{job_id}", responses=problems(404))
async def delete_job(job_id: str, service: TheService) -> dict[str, str]:
    """Stop a job if it runs, and forget it."""
    await service.jobs.delete(service.jobs.get(job_id))
    return {"deleted": job_id}


@router.get(
    "/jobs/{job_id}/pages/{index}/image",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}, **problems(400, 404, 502)},
)
async def get_page_image(
    job_id: str, index: Annotated[int, Path(ge=0)], service: TheService
) -> Response:
    """A picture of one page of a recent job's file, as its boxes lie, at a scale of its own."""
    job = service.jobs.get(job_id)
    if job.upload.closed:
        raise NotFound("This job's file is no longer kept", "Submit it again.")
    # A descriptor of its own, as the job may be forgotten while the page waits its turn.
    with open(os.dup(job.upload.fileno()), "rb") as file:
        # The job may have read only some of the file's pages.
        if index >= job.ticket.pages and index >= (
            count := await service.rasteriser.count(path_of(file))
        ):
            raise NotFound(f"The document's last page has index {count - 1}")
        page = await service.rasteriser.render(path_of(file), index, _PREVIEW_DPI, _PREVIEW_PIXELS)
    picture = io.BytesIO()
    await asyncio.to_thread(page.bitmap.save, picture, "JPEG", quality=85)
    return Response(picture.getvalue(), media_type="image/jpeg")
