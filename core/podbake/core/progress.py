"""How libraries report long steps without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """Reports nothing; the command line subclasses it."""

    @contextmanager
    def step(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        """A long step. Call what it yields, from any thread, with each amount of bytes done."""
        yield lambda _amount: None

    def note(self, message: str) -> None:
        """Something that the user should know."""


SILENT = Progress()
