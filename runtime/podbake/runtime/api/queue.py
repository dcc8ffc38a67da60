"""The count of work in hand, and the refusal of more than the limits allow."""

from dataclasses import dataclass

from podbake.runtime.errors import Busy
from podbake.runtime.settings import Settings

RETRY_AFTER_S = 5


@dataclass(eq=False)
class Ticket:
    pages: int
    done: int = 0


class PageQueue:
    def __init__(self) -> None:
        self._tickets: set[Ticket] = set()

    @property
    def pages(self) -> int:
        """Waiting or being read."""
        return sum(ticket.pages - ticket.done for ticket in self._tickets)

    @property
    def documents(self) -> int:
        return len(self._tickets)

    def check_room(self, pages: int, settings: Settings, requests: int = 0) -> None:
        """`requests` also counts uploads that are still arriving, and have no ticket yet."""
        documents = max(self.documents, requests)
        # An idle pod takes a document longer than its queue, which no wait could make room for.
        too_many_pages = self.pages and self.pages + pages > settings.max_queued_pages
        if too_many_pages or documents >= settings.max_queued_documents:
            raise Busy(
                f"The queue is full (documents: {documents}, pages: {self.pages})",
                "Try again shortly.",
                retry_after=RETRY_AFTER_S,
            )

    def admit(self, pages: int, settings: Settings) -> Ticket:
        self.check_room(pages, settings)
        self._tickets.add(ticket := Ticket(pages))
        return ticket

    def release(self, ticket: Ticket) -> None:
        self._tickets.discard(ticket)
