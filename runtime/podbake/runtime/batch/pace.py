"""Pages a second, over the last few minutes."""

from collections import deque
from collections.abc import Sequence

from podbake.runtime.batch.crew import Worker
from podbake.runtime.batch.queue import QueueName, WorkQueue
from podbake.runtime.batch.status import STATES, Pace

_STAGES: dict[QueueName, str] = {"main": "reading", "repair": "repairing", "extract": "extracting"}
_SAMPLES = 300


class Speedometer:
    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self._stage: QueueName = "main"
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES)

    def read(self, now: float, workers: Sequence[Worker], *, counting: bool) -> Pace:
        stages = ["main"] if counting else [s for s in _STAGES if not self._queue.drained(s)]
        stage = next((name for name in _STAGES if name in stages), self._stage)
        total = self._queue.totals(stage, *STATES)[1]
        in_hand = sum(sum(worker.pages_in_hand.values()) for worker in workers)
        done = max(0, total - self._queue.totals(stage, "pending")[1] - in_hand)
        # The time spent loading models says nothing of the pace.
        if stage != self._stage or not any(worker.ready_at for worker in workers):
            self._samples.clear()
        self._stage = stage
        self._samples.append((now, done))
        since, before = self._samples[0]
        rate = (done - before) / (now - since) if done > before else None
        return Pace(_STAGES[stage], done, total, rate, counting)
