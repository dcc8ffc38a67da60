import os
import signal
import subprocess
import sys

import pytest

from podbake.core.errors import InputError, PodbakeError
from podbake.images import layerpool

HEAVY = 1 << 30


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(layerpool, "usable_cores", lambda: 2)


def test_each_job_runs_once_in_a_worker(tmp_path):
    jobs = [(lambda n=n: (tmp_path / f"{n}-{os.getpid()}").touch(), HEAVY + n) for n in range(5)]
    layerpool.run_jobs(jobs, (done := []).append, "Baking")
    numbers, workers = zip(*(name.split("-") for name in os.listdir(tmp_path)), strict=True)
    assert sorted(numbers) == list("01234") and str(os.getpid()) not in workers
    assert sorted(done) == [weight for _, weight in jobs]


def refuse():
    raise InputError("a.whl is damaged", "Fetch it again.")


@pytest.mark.parametrize(
    ("job", "message", "hint"),
    [
        (refuse, "a.whl is damaged", "Fetch it again"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Baking: a worker", "Free some memory"),
    ],
)
def test_a_failed_or_killed_worker_gives_an_error_with_a_hint(job, message, hint):
    with pytest.raises(PodbakeError, match=message) as caught:
        layerpool.run_jobs([(job, HEAVY), (int, HEAVY)], int, "Baking")
    assert hint in caught.value.hint


INTERRUPTED = """
import os, pathlib, sys, time
from podbake.core.cache import Cache
from podbake.images import layerpool

def job():
    with Cache(pathlib.Path(sys.argv[1])).scratch():
        os.write(1, b"+")
        time.sleep(600)

layerpool.usable_cores = lambda: 2
try:
    layerpool.run_jobs([(job, 1 << 30)] * 9, int, "Baking")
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
