"""Serves the console's files. They hold no data: the page fetches that with the token."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, RedirectResponse

_STATIC = Path(__file__).with_name("static")
# Named here, since a slim image has no mime.types and a module needs the right type.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Every file of an image has the same date, so a cached copy could outlive an upgrade.
    "Cache-Control": "no-store",
}


_FILES = {
    path.relative_to(_STATIC).as_posix(): path
    for path in _STATIC.rglob("*")
    if path.suffix in _TYPES
}

router = APIRouter(include_in_schema=False)


@router.get("/")
@router.get("/console")
async def enter() -> RedirectResponse:
    # Relative, so that it holds behind a proxy that adds a prefix.
    return RedirectResponse("console/")


@router.get("/console/{name:path}")
async def console_file(name: str) -> FileResponse:
    path = _FILES.get(name or "index.html")
    if path is None:
        raise HTTPException(404, "The console has no such file")
    return FileResponse(path, media_type=_TYPES[path.suffix], headers=_HEADERS)
