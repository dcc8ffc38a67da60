"""A client of a running pod, or of a fleet's gateway."""

import asyncio
import dataclasses
import io
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx
from pydantic import ValidationError

from podbake.core.manifest import ImageManifest, parse_manifest
from podbake.runtime import errors
from podbake.runtime.outcomes import PageOutcome, ReadOptions, outcomes_of, selected_pages
from podbake.runtime.results import Document

OnProgress = Callable[[int, int], None]  # pages done, pages in all
_TIMEOUT = httpx.Timeout(30, read=900, write=300, pool=None)
_PROBE_TIMEOUT_S = 10
_MISSED_POLLS = 5


class PodUnreachable(errors.Unavailable):
    """The pod did not answer, or a proxy answered in its place."""


class PodClient:
    def __init__(
        self, url: str, token: str | None = None, *, http: httpx.AsyncClient | None = None
    ) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self._headers = {b"Authorization": f"Bearer {token.strip()}".encode()} if token else {}
        self._owns_http = http is None
        self._http = http or httpx.AsyncClient(limits=httpx.Limits(max_connections=None))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def healthy(self) -> bool:
        return await self._answers("/healthz")

    async def ready(self) -> bool:
        return await self._answers("/readyz")

    async def why_not_ready(self) -> str:
        """Empty if the pod is ready. Raises PodUnreachable if it does not answer."""
        reply = await self._request("GET", "/readyz", timeout=_PROBE_TIMEOUT_S)
        if reply.is_success:
            return ""
        why = f"/readyz answers {reply.status_code}"
        with suppress(ValueError, KeyError, TypeError, AttributeError, errors.OcrError):
            why = str(reply.json().get("reason") or reply.json()["state"] or why)
            if why == "unavailable":  # a pod of version 0.1.0 gives the cause only in its boot log
                log = self._json(await self._request("GET", "/boot", timeout=_PROBE_TIMEOUT_S))
                causes = (line.partition("not ready: ")[2] for line in log["phases"])
                why = next(filter(None, causes), why)
        return why

    async def manifest(self) -> ImageManifest | None:
        """What the pod's image holds; None when it runs on a host."""
        response = await self._request("GET", "/v1/manifest", timeout=_PROBE_TIMEOUT_S)
        return parse_manifest(response.content, self.url) if self._json(response) else None

    async def engines(self) -> dict[str, Any]:
        return dict(self._json(await self._request("GET", "/v1/ocr/engines")))

    async def read(
        self,
        source: bytes | Path,
        options: ReadOptions | None = None,
        *,
        schema: str | None = None,
        poll: bool = False,
        on_progress: OnProgress | None = None,
    ) -> Document:
        """Read a document, even one whose every page is unread.

        A `schema` asks for structured fields ("" takes the pod's default). With `poll`, no
        request lasts long enough for a proxy to cut it.
        """
        form = dataclasses.asdict(options or ReadOptions())
        form |= {"schema": schema, "structured": schema is not None}
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
            response = await self._request(
                "POST",
                "/v1/ocr/jobs" if poll else "/v1/ocr",
                data={name: value for name, value in form.items() if value not in (None, "")},
                files={"file": (source.name if isinstance(source, Path) else "document", stream)},
            )
        body = self._json(response)
        try:
            reply = Document.model_validate(await self._wait(body, on_progress) if poll else body)
        except (ValidationError, KeyError, TypeError) as error:
            raise errors.OcrError(f"{self.url} did not answer with a document") from error
        if options and options.pages and not _holds_only(reply, options.pages):
            raise errors.OcrError(f"{self.url} cannot select pages", "Upgrade the pod's podbake.")
        return reply

    async def read_page(
        self, content: bytes, index: int, options: ReadOptions, *, poll: bool = False
    ) -> tuple[PageOutcome, Document]:
        """Read a file of one page as page `index`. The reply names the engine and the language."""
        started = time.monotonic()
        reply = await self.read(content, dataclasses.replace(options, pages=None), poll=poll)
        if len(reply.pages) != 1:
            raise errors.OcrError(f"{self.url} answered one page with {len(reply.pages)}")
        (outcome,) = outcomes_of(reply, index)
        outcome.read_s = time.monotonic() - started
        return outcome, reply

    async def _wait(self, job: dict[str, Any], on_progress: OnProgress | None) -> Any:
        path, missed = f"/v1/ocr/jobs/{job['id']}", 0
        try:
            while job["status"] == "running":
                if on_progress:
                    on_progress(job["pages_done"], job["num_pages"])
                try:
                    wait = {"wait": 1 if on_progress else 30}
                    job, missed = self._json(await self._request("GET", path, params=wait)), 0
                except PodUnreachable as error:
                    missed += 1
                    # A pod that refuses connections has lost its jobs; a dropped line has not.
                    if missed > _MISSED_POLLS or isinstance(error.__cause__, httpx.ConnectError):
                        raise
                    await asyncio.sleep(0.2 * missed)
        finally:
            with suppress(errors.OcrError):
                await self._request("DELETE", path, timeout=2)
        if job["result"] is None:
            raise _error(job["error"]["status"], job["error"]["detail"])
        return job["result"]

    async def _answers(self, path: str) -> bool:
        try:
            return (await self._request("GET", path, timeout=_PROBE_TIMEOUT_S)).is_success
        except PodUnreachable:
            return False

    async def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        options.setdefault("timeout", _TIMEOUT)
        try:
            return await self._http.request(
                method, self.url + path, headers=self._headers, **options
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise errors.BadRequest(
                f'"{self.url}" is not a pod\'s address', "Give one such as http://127.0.0.1:8000."
            ) from error
        except httpx.TransportError as error:
            raise PodUnreachable(
                f"{self.url} did not answer ({str(error) or type(error).__name__})",
                "Check that the pod is running.",
            ) from error

    def _json(self, response: httpx.Response) -> Any:
        status = response.status_code
        try:
            body = response.json()
        except ValueError as error:
            kind = PodUnreachable if status > 500 else errors.OcrError
            raise kind(
                f"{self.url} answered {status}, but not as a pod does", "Check the address."
            ) from error
        fields = body if isinstance(body, dict) else {}
        if response.is_success or (status == 502 and "unread_pages" in fields):
            return body
        if status == 401:
            raise errors.Unauthorised(f"{self.url} refused the token", "Set PODBAKE_API_TOKEN.")
        detail = fields.get("detail", f"{self.url} answered {status}")
        if isinstance(detail, list):
            detail = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in detail)
        retry_after = response.headers.get("Retry-After", "")
        raise _error(status, str(detail), int(retry_after) if retry_after.isdecimal() else None)


def _holds_only(document: Document, selection: str) -> bool:
    """A pod of version 0.1.0 ignores the selection, and reads every page."""
    indices = [page.index for page in document.pages]
    try:
        return indices == selected_pages(selection, max(indices, default=0) + 1)
    except errors.BadRequest:
        return False


def _error(status: int, detail: str, retry_after: int | None = None) -> errors.OcrError:
    # A route or a job that the pod lacks is no fault of our caller's request.
    error = errors.error_with_status({404: 500, 422: 400}.get(status, status), detail)
    error.retry_after = retry_after
    return error
