"""What the pod's runtime costs: python -m benchmarks.runtime [PART...]

overhead  time a page through the API, against libtesseract called on the same bitmaps
slots     how busy one long PDF keeps a model server of 32 slots and a fixed latency
boot      from a container's start to /healthz (needs root, or $PODBAKE_TEST_DOCKER)
memory    the pod's peak memory for 20 pages and for 200
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

import psutil

from podbake.cli.console import print_table
from podbake.core.cache import Cache
from podbake.images import daemon
from podbake.images.bake import bake
from podbake.resolver.hostvenv import build_profile_venv
from podbake.resolver.loader import BUILT_IN, load_profile
from podbake.runtime.pages import Rasteriser
from podbake.runtime.settings import Settings
from podbake.runtime.workers.protocol import Job
from podbake.runtime.workers.tesseract import Tesseract
from tests.support import KEPT, free_port
from tests.support.docker import docker_engine
from tests.support.model_server import DEEPSEEK, SURYA, ModelServer
from tests.support.pod import DOCUMENTS, Client, eventually, pod_process, repeated_pdf

SCAN = "clean_scan.pdf"
ROUNDS, PAGES_A_ROUND = 5, 8
SLOTS, LATENCY_S, WAVES = 32, 15, 6  # Surya 2's published median is 19 s a page
_SURYA_REPLY = '<div data-bbox="120 100 760 420" data-label="Text"><p>Testo.</p></div>'
_bare = None


@contextmanager
def ready_pod(**settings):
    env = {f"PODBAKE_{name.upper()}": value for name, value in settings.items()}
    with tempfile.TemporaryDirectory() as folder, pod_process(Path(folder), env) as pod:
        eventually(lambda: pod.client.answers("/readyz"), 600)
        yield pod


def read(pod, document):
    response = pod.client.ocr(document, lang="it")
    assert response.status_code == 200, response.text
    assert "unread_pages" not in response.json(), response.json()["unread_pages"]
    return response.json()["text"]


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _load_bare(bitmap):
    global _bare
    os.environ["OMP_THREAD_LIMIT"] = "1"
    engine = Tesseract({"psm": 3, "tessdata": None, "languages": ["ita"]})
    _bare = engine, Job(bitmap.mode, *bitmap.size, bitmap.tobytes(), {})


def _read_bare(_):
    engine, job = _bare
    return "\n".join(line["text"] for line in engine.read(job)["lines"])


def _overhead(bitmap, workers, pages_a_request):
    document = repeated_pdf(SCAN, pages_a_request)
    pages = PAGES_A_ROUND * workers
    with (
        multiprocessing.get_context("spawn").Pool(workers, _load_bare, (bitmap,)) as bare,
        ready_pod(tesseract_instances=workers, lang="it") as pod,
    ):
        expected = "\n\n".join(bare.map(_read_bare, range(pages_a_request)))
        assert read(pod, document) == expected
        rounds = [
            (
                timed(lambda: [read(pod, document) for _ in range(pages // pages_a_request)]),
                timed(lambda: bare.map(_read_bare, range(pages), chunksize=1)),
            )
            for _ in range(ROUNDS)
        ]
    api, alone = (statistics.median(each) / pages for each in zip(*rounds, strict=True))
    # Each round against its own neighbour, as a shared machine's speed drifts.
    ratios = sorted(through_api / direct for through_api, direct in rounds)
    ratio = statistics.median(ratios)
    figures = f"{api * 1000:.0f} ms a page, bare {alone * 1000:.0f} ms: {ratio:.2f}x"
    return f"{figures} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def overhead():
    with closing(Rasteriser(Settings())) as rasteriser:
        bitmap = asyncio.run(rasteriser.render(DOCUMENTS / SCAN, 0, 200)).bitmap
    yield "8-page PDF, 1 worker", _overhead(bitmap, 1, PAGES_A_ROUND)
    yield "16-page PDF, 2 workers", _overhead(bitmap, 2, 2 * PAGES_A_ROUND)
    yield "one page a request, in turn", _overhead(bitmap, 1, 1)


def slots():
    venv = KEPT / "locked-venvs" / "surya"
    build_profile_venv(load_profile(BUILT_IN / "ocr").venvs["surya"], venv, Cache.default())
    document = repeated_pdf(SCAN, SLOTS * WAVES)
    with (
        ModelServer(SURYA, slots=SLOTS, reply=lambda _: _SURYA_REPLY) as server,
        ready_pod(
            default_engine="surya",
            surya_accept_license=True,
            surya_venv=venv,
            surya_server_url=server.url,
        ) as pod,
    ):
        server.latency, server.spans = LATENCY_S, []
        seconds = timed(lambda: read(pod, document))
    # From the filling of the last slot until the document has no page left to give.
    starts = sorted(start for start, _ in server.spans)
    full, last = starts[SLOTS - 1], starts[-1]
    steady = sum(max(0, min(end, last) - max(start, full)) for start, end in server.spans)
    for title, busy in (
        (f"{SLOTS} slots, whole request", len(starts) * LATENCY_S / SLOTS / seconds),
        (f"{SLOTS} slots, once filled", steady / SLOTS / (last - full)),
    ):
        figures = f"{busy:.1%} busy ({len(starts)} pages of {LATENCY_S} s, surya's client)"
        yield title, figures


def _seconds_to_health(docker, tag):
    port = free_port()
    env = {"PODBAKE_HOST": "127.0.0.1", "PODBAKE_PORT": port}
    container = docker.containers.create(tag, network_mode="host", environment=env)
    try:
        with Client(f"http://127.0.0.1:{port}") as client:
            asked = time.time()
            container.start()
            eventually(client.answers)
            answered = time.time()
        container.reload()
        started = datetime.fromisoformat(container.attrs["State"]["StartedAt"]).timestamp()
        return answered - started, answered - asked
    finally:
        container.remove(force=True, v=True)


def boot():
    image, tag = bake(load_profile(BUILT_IN / "lite"), Cache.default()), "podbake-lite:benchmark"
    with ExitStack() as stack:
        host = os.environ.get("PODBAKE_TEST_DOCKER") or stack.enter_context(docker_engine()).host
        os.environ["DOCKER_HOST"] = host
        daemon.load(image, tag)
        runs = [_seconds_to_health(daemon.connect(), tag) for _ in range(5)]
    started, asked = map(statistics.median, zip(*runs, strict=True))
    figures = f"{started:.2f} s ({asked:.2f} s with Docker's own start)"
    yield "/healthz of `lite`", figures


def _peak_mb(pages):
    """The sum of each process's own peak, after a fresh pod has read one document."""
    with (
        ModelServer(DEEPSEEK, reply=lambda _: "Testo.", latency=0.1) as server,
        ready_pod(default_engine="deepseek", deepseek_server_url=server.url, deepseek_lanes=2)
        as pod,
    ):  # fmt: skip
        read(pod, repeated_pdf(SCAN, pages))
        leader, total = psutil.Process(pod.process.pid), 0
        for process in (leader, *leader.children(recursive=True)):
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                total += int(status.partition("VmHWM:")[2].split()[0])
    return total * 1024 / 1e6


def memory():
    short, long = _peak_mb(20), _peak_mb(200)
    figures = f"{short:.0f} MB, then {long:.0f} MB: {long / short:.2f}x"
    yield "peak memory, 20 and 200 pages", figures


def main():
    parts = {part.__name__: part for part in (overhead, slots, boot, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - parts.keys():
        parser.error(f"no such part: {unknown.pop()}")
    rows = [row for name in chosen for row in parts[name]()]
    print_table(("What", "Measured"), rows)


if __name__ == "__main__":
    main()
