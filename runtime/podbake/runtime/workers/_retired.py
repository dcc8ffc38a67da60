"""Released names that podbake no longer uses, for workers that were written against them."""

from dataclasses import dataclass
from typing import Any

from podbake.runtime.channel import Json
from podbake.runtime.errors import OcrError, Unavailable
from podbake.runtime.workers.completion import Mend, Reply, complete
from podbake.runtime.workers.protocol import WorkerError

MAX_REQUEST = 4096


@dataclass(frozen=True)
class Server:
    url: str
    address: str
    name: str
    headers: dict[str, str]
    external: bool


class Chat:
    async def close(self) -> None:
        """It holds nothing open."""

    async def complete(
        self, server: Any, body: Json, continuations: int, mend: Mend | None = None
    ) -> Reply:
        try:
            return await complete(server, body, continuations, mend)
        except OcrError as error:
            lost = isinstance(error, Unavailable)
            raise WorkerError(str(error), error.hint, "unavailable" if lost else "page") from error
