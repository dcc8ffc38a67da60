"""Runtime errors, each with the HTTP status that the API answers."""

from podbake.core.errors import PodbakeError


class OcrError(PodbakeError):
    status = 500

    def __init__(self, message: str, hint: str = "", *, retry_after: int | None = None) -> None:
        super().__init__(message, hint)
        self.retry_after = retry_after

    @property
    def detail(self) -> str:
        return f"{self.message.rstrip('.')}. {self.hint}" if self.hint else self.message


class BadRequest(OcrError):
    """The document or an option is wrong; trying again cannot help."""

    status = 400
    exit_status = 2


class Unauthorised(OcrError):
    status = 401
    exit_status = 2


class NotFound(OcrError):
    status = 404


class TooLarge(BadRequest):
    status = 413


class Busy(OcrError):
    status = 429


class PageFailed(OcrError):
    """One page could not be read; the others may be."""

    status = 502


class Unavailable(OcrError):
    """An engine's venv, weights or server are missing, or it failed to load."""

    status = 503


class TimedOut(OcrError):
    status = 504


def error_with_status(status: int, message: str, hint: str = "") -> OcrError:
    """The error that another process reported."""
    kinds = (BadRequest, Unauthorised, NotFound, TooLarge, Busy, PageFailed, Unavailable, TimedOut)
    return next((kind for kind in kinds if kind.status == status), OcrError)(message, hint)
