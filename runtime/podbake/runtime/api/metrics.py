"""What /metrics reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from podbake.runtime.api.queue import PageQueue
from podbake.runtime.outcomes import PageOutcome

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 600)


class Metrics:
    def __init__(self, queue: PageQueue) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge(
            "podbake_pages_queued", "Pages waiting or being read", registry=registry
        ).set_function(lambda: queue.pages)
        Gauge("podbake_documents_queued", "Documents in hand", registry=registry).set_function(
            lambda: queue.documents
        )
        self._pages = Counter("podbake_pages", "Pages finished", ["result"], registry=registry)
        self._page_seconds = Histogram(
            "podbake_page_seconds", "Time a page", ["stage"], registry=registry, buckets=_SECONDS
        )
        self._requests = Counter(
            "podbake_requests", "Requests answered", ["route", "status"], registry=registry
        )

    def count_page(self, outcome: PageOutcome) -> None:
        self._pages.labels(
            "blank" if outcome.blank else "unread" if outcome.unread else "read"
        ).inc()
        for stage, seconds in (("render", outcome.render_s), ("read", outcome.read_s)):
            if seconds:
                self._page_seconds.labels(stage).observe(seconds)

    def count_request(self, route: str, status: int) -> None:
        self._requests.labels(route, str(status)).inc()
