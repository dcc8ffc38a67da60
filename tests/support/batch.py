"""Small generated corpora, and a batch run that a test can watch and disturb."""

import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
from PIL import Image, ImageDraw

from podbake.core.files import write_atomic

WORDS = [
    "court",
    "claim",
    "order",
    "party",
    "judge",
    "house",
    "stone",
    "paper",
    "table",
    "money",
    "north",
    "south",
]

# Loaded by every Python process of a run: a worker that opens a file so named suffers for it.
# The driver counts silence in seconds, which pass at once for as long as a worker is frozen.
_SABOTAGE = """
import os, signal, sys

def sabotage(event, arguments):
    name = str(arguments[0]) if event == "open" else ""
    if name.endswith("poison.pdf"):
        os.kill(os.getpid(), signal.SIGKILL)
    if name.endswith("freeze.pdf") and not os.path.lexists("frozen"):
        os.kill(os.getppid(), signal.SIGSTOP)  # so that the test can look before the driver acts
        os.symlink(f"/proc/{os.getpid()}", "frozen")
        os.kill(os.getpid(), signal.SIGSTOP)

if "podbake.runtime.batch.worker" in sys.orig_argv:
    sys.addaudithook(sabotage)
elif "podbake.cli" in sys.orig_argv:
    import asyncio

    real = asyncio.timeout
    asyncio.timeout = lambda delay: real(0 if delay == 1 and os.path.exists("frozen") else delay)
"""


# Likewise: a process opens a document for each page, and waits once it has had its share.
_HOLD = """
import itertools, os, pathlib, re, sys, time

here, opened = pathlib.Path(__file__).parent, itertools.count(1)

def hold(event, arguments):
    if event == "open" and re.search(r"[.]pdf$|^/proc/[0-9]+/fd/", str(arguments[0])):
        number, marker = next(opened), here / f"held-{os.getpid()}"
        while number > float((here / "allowed").read_text()):
            marker.touch()
            time.sleep(0.02)
        marker.unlink(missing_ok=True)

if os.environ.get("HELD_MODULE") in sys.orig_argv:
    sys.addaudithook(hold)
"""
WORKER = "podbake.runtime.batch.worker"


def write_scan(path, texts):
    """A PDF or TIFF of small scanned pages, a line on each."""
    pages = [Image.new("L", (900, 120), 255) for _ in texts]
    for page, text in zip(pages, texts, strict=True):
        ImageDraw.Draw(page).text((30, 35), text, fill=0, font_size=40)
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"resolution": 200, "quality": 95} if path.suffix == ".pdf" else {}
    pages[0].save(path, save_all=True, append_images=pages[1:], **options)


def write_corpus(folder, sizes, seed=0):
    """Documents of that many pages each; returns each stem's page texts, of which no two match."""
    chance, corpus, numbers = random.Random(seed), {}, iter(range(1200, 9999))
    for number, size in enumerate(sizes):
        texts = [f"{' '.join(chance.sample(WORDS, 3))} {next(numbers)}" for _ in range(size)]
        write_scan(folder / f"doc{number:02}.pdf", texts)
        corpus[f"doc{number:02}"] = texts
    return corpus


def split_pages(markdown):
    """As GlossAPI's readers do, checking the page numbers on the way."""
    numbers = [int(number) for number in re.findall(r"^<!-- page:(\d+) -->$", markdown, re.M)]
    pages = re.split(r"(?:<!-- page:\d+ -->\n)?<--- Page Split --->\n", markdown)
    assert numbers == list(range(2, len(pages) + 1))
    return [page.strip() for page in pages]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return value


class Batch:
    """Every process of a run inherits its working folder, which is how they are found."""

    def __init__(self, folder):
        self.cwd = folder / "cwd"
        self.cwd.mkdir(parents=True)
        self.source, self.output = folder / "files" / "in", folder / "files" / "out"
        self.source.mkdir(parents=True)
        self.env = {"PODBAKE_DATA": str(folder / "data"), "PODBAKE_LANG": "eng"}
        self.prefix = []
        self._started = []

    def sabotage(self):
        (self.cwd / "sitecustomize.py").write_text(_SABOTAGE)
        self.env["PYTHONPATH"] = str(self.cwd)

    def hold_after(self, pages, module=WORKER):
        """No worker starts more pages than this, however fast. It finishes all but a few."""
        write_atomic(self.cwd / "allowed", str(pages))
        write_atomic(self.cwd / "sitecustomize.py", _HOLD)
        self.env |= {"PYTHONPATH": str(self.cwd), "HELD_MODULE": module}

    def release(self):
        write_atomic(self.cwd / "allowed", "inf")

    def is_held(self):
        return any(psutil.pid_exists(int(path.name[5:])) for path in self.cwd.glob("held-*"))

    def command(self, *arguments):
        return [*self.prefix, sys.executable, "-m", "podbake.cli", "batch", *map(str, arguments)]

    def start(self, *options, stderr=subprocess.PIPE):
        patient = "--stale-after", 3600  # a worker that is held sends no heartbeat
        return self._spawn(self.command(self.source, self.output, *patient, *options), stderr)

    def run(self, *options):
        return finish(self.start(*options))

    def status(self, *options):
        return finish(self._spawn(self.command("status", self.output, *options), subprocess.PIPE))

    def _spawn(self, command, stderr):
        process = subprocess.Popen(
            command,
            cwd=self.cwd,
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        self._started.append(process)
        return process

    def processes(self, containing=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()) == self.cwd and containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def query(self, sql):
        path = self.output / "sidecars/ocr_runtime/work_queue.sqlite"
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            return db.execute(sql).fetchall()

    def pages_read(self):
        try:
            return self.query("SELECT count(*) FROM pages")[0][0]
        except sqlite3.OperationalError:  # not made yet
            return 0

    def wait_for_pages(self, process, count):
        wait_for(lambda: self.pages_read() >= count or process.poll() is not None)
        assert process.poll() is None, process.communicate()

    def markdown(self):
        files = sorted((self.output / "markdown").glob("*"))
        return {path.name: path.read_text(encoding="utf-8") for path in files}

    def pages(self):
        return {name[:-3]: split_pages(text) for name, text in self.markdown().items()}

    def json(self, path):
        return json.loads((self.output / path).read_text(encoding="utf-8"))

    def metrics(self, stem):
        return self.json(f"json/metrics/{stem}.metrics.json")

    def summary(self):
        return self.json("sidecars/ocr_runtime/runtime_summary.json")

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        for process in self._started:
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdout, process.stderr)):
                stream.close()


def finish(process):
    stdout, stderr = process.communicate(timeout=600)
    assert "Traceback" not in (stderr or ""), stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
