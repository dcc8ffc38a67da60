"""The count of work in hand and of work done, and the refusal of more than the limits allow."""

from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from podbake.runtime.errors import Busy
from podbake.runtime.outcomes import PageOutcome
from podbake.runtime.settings import Settings

RETRY_AFTER_S = 5
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 600)


@dataclass(eq=False)
class Ticket:
    pages: int
    done: int = 0


class PageQueue:
    def __init__(self) -> None:
        self._tickets: set[Ticket] = set()
        self.uploads = 0  # still arriving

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


class Metrics:
    """What /metrics reports."""

    def __init__(self, queue: PageQueue) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        pages = Gauge("podbake_pages_queued", "Pages waiting or being read", registry=registry)
        pages.set_function(lambda: queue.pages)
        documents = Gauge("podbake_documents_queued", "Documents in hand", registry=registry)
        documents.set_function(lambda: queue.documents)
        uploads = Gauge("podbake_uploads_arriving", "Uploads still arriving", registry=registry)
        uploads.set_function(lambda: queue.uploads)
        self._pages = Counter("podbake_pages", "Pages finished", ["result"], registry=registry)
        self._page_seconds = Histogram(
            "podbake_page_seconds", "Time a page", ["stage"], registry=registry, buckets=_SECONDS
        )
        self._requests = Counter(
            "podbake_requests", "Requests answered", ["route", "status"], registry=registry
        )

    def count_page(self, outcome: PageOutcome) -> None:
        result = "blank" if outcome.blank else "unread" if outcome.unread else "read"
        self._pages.labels(result).inc()
        for stage, seconds in (("render", outcome.render_s), ("read", outcome.read_s)):
            if seconds:
                self._page_seconds.labels(stage).observe(seconds)

    def count_request(self, route: str, status: int) -> None:
        self._requests.labels(route, str(status)).inc()
