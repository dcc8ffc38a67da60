import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import SILENT
from podbake.images import layerpool

HEAVY = 1 << 30


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(layerpool, "usable_cores", lambda: 2)


@pytest.fixture
def forking(monkeypatch):
    """pytest's own threads hold no lock that a job needs."""
    monkeypatch.setattr(layerpool, "_may_fork", lambda: True)


def workers_of_five_jobs(folder):
    jobs = [(lambda n=n: (folder / f"{n}-{os.getpid()}").touch(), HEAVY) for n in range(5)]
    layerpool.run_jobs(jobs, 5 * HEAVY, SILENT, "Baking")
    numbers, workers = zip(*(name.split("-") for name in os.listdir(folder)), strict=True)
    assert sorted(numbers) == list("01234")
    return set(map(int, workers))


def test_each_job_runs_once_in_a_worker(tmp_path, forking):
    assert os.getpid() not in workers_of_five_jobs(tmp_path)


def test_a_program_with_threads_is_not_forked(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(workers_of_five_jobs, tmp_path).result() == {os.getpid()}


def test_a_process_that_may_have_no_children_uses_threads(tmp_path):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(workers_of_five_jobs, [tmp_path]) == {pool.apply(os.getpid)}


def refuse():
    raise InputError("a.whl is damaged", "Fetch it again.")


@pytest.mark.parametrize(
    ("job", "message", "hint"),
    [
        (refuse, "a.whl is damaged", "Fetch it again"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Baking: a worker", "Free some memory"),
    ],
)
def test_a_failed_or_killed_worker_gives_an_error_with_a_hint(forking, job, message, hint):
    with pytest.raises(PodbakeError, match=message) as caught:
        layerpool.run_jobs([(job, HEAVY), (int, HEAVY)], HEAVY, SILENT, "Baking")
    assert hint in caught.value.hint


INTERRUPTED = """
import os, pathlib, sys, time
from podbake.core.cache import Cache
from podbake.core.progress import SILENT
from podbake.images import layerpool

def job():
    with Cache(pathlib.Path(sys.argv[1])).scratch():
        os.write(1, b"+")
        time.sleep(600)

layerpool.usable_cores = lambda: 2
try:
    layerpool.run_jobs([(job, 1 << 30)] * 9, 9 << 30, SILENT, "Baking")
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_ctrl_c_stops_the_workers_and_leaves_nothing_behind(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", INTERRUPTED, tmp_path]
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        assert process.stdout.read(2) == b"++"
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate() == (b"", b"")
    assert process.returncode == 130 and not os.listdir(tmp_path / "tmp")
