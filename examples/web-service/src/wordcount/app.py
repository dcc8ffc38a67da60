import re
from collections import Counter

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


async def count(request: Request) -> Response:
    text = (await request.body()).decode(errors="replace")
    return JSONResponse(Counter(re.findall(r"\w+", text.casefold())))


async def health(_request: Request) -> Response:
    return Response(status_code=204)


app = Starlette(routes=[Route("/count", count, methods=["POST"]), Route("/health", health)])
