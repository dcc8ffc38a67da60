"""Whatever dies in the night."""

import json
import random
import signal
import subprocess
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.support.batch import WORKER, Batch, finish, wait_for, write_corpus, write_scan

pytestmark = pytest.mark.slow


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def has_reached(batch, driver, goal):
    return batch.pages_read() >= goal or batch.is_held() or driver.poll() is not None


def test_killing_workers_and_the_driver_again_and_again_changes_nothing(batch, tmp_path):
    sizes = [45, 1, 7, 22, 1, 3, 41, 2, 12, 1, 25]
    corpus = write_corpus(batch.source, sizes)
    with closing(Batch(tmp_path / "undisturbed")) as undisturbed:
        undisturbed.source = batch.source
        assert undisturbed.run("--workers", 2).returncode == 0
    assert undisturbed.pages() == corpus

    chance, drivers_killed, others_killed = random.Random(5), 0, 0
    options = ("--workers", 2, "--attempts", 100, "--respawns", 100)
    batch.hold_after(8)  # so the run cannot end without many deaths
    while True:
        driver = batch.start(*options)
        while driver.poll() is None:
            # Mostly after a few more pages; sometimes by the clock, which hits start-up too.
            if chance.random() < 0.25:
                time.sleep(chance.uniform(0, 1))
            else:
                goal = batch.pages_read() + chance.randint(1, 6)
                wait_for(partial(has_reached, batch, driver, goal))
            victim = chance.choice(
                ["driver", "driver", WORKER, WORKER, "tesseract", "pages.worker"]
            )
            if victim == "driver" and driver.poll() is None:
                driver.kill()
                drivers_killed += 1
                break
            found = batch.processes(victim)
            kill(chance.sample(found, min(1, len(found))))
            others_killed += bool(found)
        result = finish(driver)
        wait_for(lambda: not batch.processes())
        for name, text in batch.markdown().items():
            assert name.startswith(".") or text == undisturbed.markdown()[name]
        if result.returncode != -signal.SIGKILL:
            break

    assert result.returncode == 0, result
    assert drivers_killed >= 3 and others_killed >= 5
    assert batch.markdown() == undisturbed.markdown()
    assert batch.summary()["pages"] == {"total": sum(sizes), "read": sum(sizes), "blanked": 0}
    assert not list(batch.output.rglob("*partial*"))


def test_a_document_that_always_kills_its_worker_is_one_failure(batch):
    corpus = write_corpus(batch.source, [1, 1, 1])
    texts = ["court order", "stone house", "paper money"]
    write_scan(batch.source / "doc00_poison.pdf", texts)
    batch.sabotage()

    result = batch.run("--workers", 1)

    assert result.returncode == 1
    assert batch.pages() == corpus  # its neighbours, in hand when it struck, are unharmed
    reason = "pages 1-3: its worker was killed by SIGKILL"
    assert batch.summary()["failures"] == [{"file": "doc00_poison.pdf", "why": reason}]
    assert f"doc00_poison.pdf: {reason}" in result.stdout
    assert "--retry-failed" in result.stdout.splitlines()[-1]
    assert set(batch.query("SELECT attempt_count FROM work_items WHERE status='failed'")) == {(2,)}
    assert not batch.processes()

    del batch.env["PYTHONPATH"]
    assert batch.run().returncode == 1
    assert batch.run("--retry-failed").returncode == 0
    assert batch.pages() == corpus | {"doc00_poison": texts}


def test_a_frozen_worker_is_replaced_and_its_processes_ended(batch):
    write_scan(batch.source / "freeze.pdf", ["court order"])
    batch.sabotage()
    driver = batch.start("--workers", 1, "--stale-after", 600)
    wait_for((batch.cwd / "frozen").exists)
    assert batch.processes("tesseract")
    driver.send_signal(signal.SIGCONT)

    result = finish(driver)

    assert result.returncode == 0
    assert result.stderr.count("no sign of life for 600 s") == 1
    assert batch.pages() == {"freeze": ["court order"]}
    assert not batch.processes()


def test_a_full_disk_stops_the_run_and_it_resumes(batch):
    corpus = write_corpus(batch.source, [2, 25, 3, 25, 4])
    batch.output.mkdir()
    mount = 'mount -t tmpfs -o size=32m none "$0" && echo up && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, batch.output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as disk:
        assert disk.stdout.readline() == b"up\n"
        batch.output = Path(f"/proc/{disk.pid}/root{batch.output}")
        inside = ["nsenter", f"-t{disk.pid}", "--user", "--mount", "--preserve-credentials"]
        mounted, filler = str(batch.output).partition("/root")[2], batch.output / "filler"
        batch.command = lambda _source, _output, *options: [
            *(*inside, "env", "-C", batch.cwd),
            *Batch.command(batch, batch.source, mounted, *options),
        ]
        batch.hold_after(10)
        driver = batch.start("--workers", 1, "--attempts", 1)  # so, one range at a time
        wait_for(lambda: batch.markdown() or driver.poll() is not None)
        with pytest.raises(OSError, match="No space left"):
            filler.write_bytes(bytes(32 << 20))
        batch.release()

        for result in (finish(driver), batch.run()):
            assert result.returncode == 1
            assert f"error: {mounted}: the disk is full\nhint: Free some space." in result.stderr
        assert not batch.processes()
        assert 0 < len(batch.pages()) < len(corpus)
        assert batch.pages().items() <= corpus.items()

        filler.unlink()
        assert batch.run().returncode == 0
        assert batch.pages() == corpus


def test_a_run_in_progress_reports_refuses_another_and_stops_cleanly(batch):
    corpus = write_corpus(batch.source, [30, 30])
    batch.hold_after(8)
    driver = batch.start("--workers", 1, "--attempts", 1)
    batch.wait_for_pages(driver, 3)
    wait_for(batch.is_held)
    (worker,) = batch.processes(WORKER)
    wait_for((batch.output / "sidecars/ocr_progress/doc00.partial.md").exists)
    reported = "SELECT value ->> '$.pace.done' FROM facts WHERE name = 'live'"
    wait_for(lambda: batch.query(reported) == [(batch.pages_read(),)])

    status, second = json.loads(batch.status("--json").stdout), batch.run()

    assert status["running"] and status["queue_counts"]["running"] == 1
    assert (status["pace"]["done"], status["pace"]["total"]) == (status["pages"]["read"], 60)
    assert [(each["pid"], each["status"]) for each in status["workers"]] == [(worker.pid, "ready")]
    assert batch.json("json/metrics/doc00.progress.json")["status"] == "running"
    assert batch.status().stdout.startswith("running, reading: ")
    assert second.returncode == 2 and "another run is writing" in second.stderr

    driver.terminate()
    batch.release()
    stopped = finish(driver)
    assert stopped.returncode == 128 + signal.SIGTERM and "again to resume" in stopped.stderr
    assert not batch.processes()
    assert batch.status().stdout.startswith("stopped before the end")

    before = batch.pages_read()
    assert batch.run("--attempts", 1).returncode == 0
    assert batch.pages() == corpus
    assert sum(worker["pages_read"] for worker in batch.summary()["workers"]) == 60 - before


def test_a_file_that_changes_while_it_is_read_is_never_mixed(batch):
    write_corpus(batch.source, [30])
    batch.hold_after(6)
    driver = batch.start("--workers", 1)
    batch.wait_for_pages(driver, 1)
    write_scan(batch.source / ".new.pdf", ["north south"] * 30)
    (batch.source / ".new.pdf").replace(batch.source / "doc00.pdf")
    batch.release()

    assert "changed during the run" in finish(driver).stdout
    assert "north south" not in batch.pages()["doc00"]
    assert batch.run().returncode == 0
    assert batch.pages() == {"doc00": ["north south"] * 30}
