import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.core.errors import InputError
from podbake.runtime.batch.catalog import Catalog, Found
from podbake.runtime.batch.messages import Reading, failed_reading
from podbake.runtime.batch.queue import FREE_INTERRUPTIONS, Lease, WorkQueue, open_database
from podbake.runtime.batch.status import PaceMeter, queue_counts
from podbake.runtime.batch.supervisor import WorkerSlot
from podbake.runtime.results import Page


def reading(index, text="text", cutoff=None):
    page = Page(index=index, text=text, width=1, height=1)
    return Reading(index=index, engine="test", outcome="text", page=page, cutoff=cutoff)


class Store:
    def __init__(self, db):
        self.db, self.queue = db, WorkQueue(db)
        self.catalog = Catalog(db, self.queue, b"/in")

    def add(self, pages, name=b"a.pdf"):
        self.catalog.admit(Found(name), "digest", pages, None)

    def complete(self, lease, **options):
        for index in lease.pages:
            self.queue.record(lease, reading(index, **options))
        self.queue.finish(lease)

    def verdicts(self):
        (source,) = self.catalog.settled(9)
        return self.catalog.verdicts(source)


@pytest.fixture
def store(tmp_path):
    with open_database(tmp_path / "what? 100%.sqlite") as db:
        yield Store(db)


def test_a_worker_that_was_given_up_on_can_change_nothing(store):
    store.add(1)
    old = store.queue.claim("main", "worker")
    store.queue.fail(old, "stale", died=True)
    new = store.queue.claim("main", "worker")
    store.queue.record(new, reading(0, "new"))

    assert not store.queue.record(old, reading(0, "old"))
    store.queue.fail(old, "late", final=True)
    store.queue.finish(old)
    assert store.queue.totals("main", "running") == (1, 1)
    store.queue.finish(new)
    assert not store.queue.record(old, reading(0, "old"))
    assert [verdict.text for verdict in store.verdicts()] == ["new"]


def test_two_attempts_read_only_what_is_left_and_then_fail_until_reopened(store):
    store.add(3)
    first = store.queue.claim("main", "w")
    store.queue.record(first, reading(1))
    assert not store.queue.fail(first, "died", died=True)
    assert store.queue.claim("main", "w", busy=True) is None
    second = store.queue.claim("main", "w")
    assert (second.pages, second.alone) == ((0, 2), True)
    store.queue.record(second, failed_reading(0, "timed out"))
    assert store.queue.fail(second, "died again", died=True)

    assert store.queue.claim("main", "w") is None
    assert [verdict.problem for verdict in store.verdicts()] == ["timed out", None, "died again"]
    store.queue.reopen_failed()
    assert not store.catalog.settled(9)
    assert store.queue.claim("main", "w").pages == (0, 2)


def test_the_drivers_deaths_cost_no_attempt_until_they_keep_happening(store):
    store.add(1)
    claims = 0
    while claims < 99 and store.queue.claim("main", "w"):
        claims += 1
        store.queue.recover()
    assert claims == FREE_INTERRUPTIONS + 2
    assert "kept dying" in store.verdicts()[0].problem


def test_repairs_wait_for_the_main_queue_and_are_accounted_apart(store):
    store.add(40)
    first, second = store.queue.claim("main", "w"), store.queue.claim("main", "w")
    store.queue.record(first, reading(3, "good garbage", cutoff=4))
    store.queue.record(first, reading(4, "good garbage", cutoff=4))
    for index in set(first.pages) - {3, 4}:
        store.queue.record(first, reading(index))
    store.queue.finish(first)
    assert store.queue.claim("repair", "w") is None
    store.complete(second, cutoff=2)

    one, other = store.queue.claim("repair", "w"), store.queue.claim("repair", "w")
    assert (one.pages, other.pages) == ((3, 4), tuple(range(20, 40)))
    store.complete(one, text="mended")
    store.queue.fail(other, "no answer", final=True)
    verdicts = store.verdicts()
    assert (verdicts[3].text, verdicts[3].problem) == ("mended", None)
    assert verdicts[20].text == "te" and "no answer" in verdicts[20].problem
    repairs = queue_counts(store.db)["by_queue"]["repair"]
    assert (repairs["done"], repairs["failed"], repairs["total"]) == (1, 1, 2)


@pytest.mark.parametrize(("slots", "pages", "items"), [(64, 1, 32), (64, 12, 4), (1, 1, 2)])
def test_a_worker_packs_repairs_up_to_48_pages_or_32_items(slots, pages, items):
    worker = WorkerSlot("w", life=None, state="ready", slots=slots)
    while worker.has_room("repair"):
        item = len(worker.leases)
        worker.leases[item] = Lease(item, 1, "repair", 1, tuple(range(pages)), False)
        worker.pages_in_hand[item] = pages
    assert len(worker.leases) == items


@given(
    sizes=st.lists(st.integers(1, 45), min_size=1, max_size=3),
    chance=st.randoms(use_true_random=True),
)
def test_whatever_happens_each_page_is_kept_once_and_the_totals_hold(
    tmp_path_factory, sizes, chance
):
    with open_database(tmp_path_factory.mktemp("queue") / "queue.sqlite") as db:
        store, kept, held = Store(db), [], []
        for number, size in enumerate(sizes):
            store.add(size, b"%d.pdf" % number)
        for _ in range(30):
            held += filter(None, [store.queue.claim("main", "w", most_pages=chance.randint(1, 25))])
            lease = chance.choice(held)
            for index in lease.pages[: chance.randint(0, 20)]:
                if (lease, index) not in kept and store.queue.record(lease, reading(index)):
                    kept.append((lease, index))
            chance.choice(
                [
                    lambda lease=lease: store.queue.fail(lease, "died", died=True),
                    lambda lease=lease: store.queue.finish(lease),
                    store.queue.recover,
                    store.queue.reopen_failed,
                ]
            )()
        store.queue.release()
        store.queue.reopen_failed()
        while lease := store.queue.claim("main", "w"):
            kept += [(lease, index) for index in lease.pages]
            store.complete(lease)

        every = [(n, index) for n, size in enumerate(sizes, 1) for index in range(size)]
        assert sorted((lease.document, index) for lease, index in kept) == every
        items = db.execute("SELECT count(*) FROM work_items").fetchone()[0]
        assert store.queue.totals("main", "done") == (items, sum(sizes))
        assert len(store.catalog.settled(9)) == len(sizes)


def test_the_pace_leaves_out_loading_and_pages_read_before(store):
    store.add(100)
    store.complete(store.queue.claim("main", "w"))
    worker, meter = WorkerSlot("w", life=None), PaceMeter(store.queue)
    for now in (0, 60):
        assert meter.read(now, [worker], counting=False).per_second is None
    worker.ready_at = 60
    store.complete(store.queue.claim("main", "w"))
    pace = meter.read(70, [worker], counting=False)
    assert (pace.done, pace.total, pace.per_second, pace.seconds_left) == (40, 100, 2, 30)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("PRAGMA user_version = 99", "written by a newer podbake"),
        ("CREATE TABLE work_items (batch_id)", "not a queue of podbake's"),
        (None, "damaged, or not a queue"),
    ],
)
def test_a_queue_that_is_not_ours_is_refused_and_left_alone(tmp_path, sql, message):
    path = tmp_path / "queue.sqlite"
    if sql:
        sqlite3.connect(path).execute(sql).connection.close()
    else:
        path.write_text("not a database" * 99)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), open_database(path):
        pass
    assert path.read_bytes() == before
