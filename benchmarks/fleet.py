"""How fast a floor fills, what a pass costs, and the bytes that a page takes in each mode.

python -m benchmarks.fleet [--no-bytes]

Filling and adoption run the real controller against a simulated cloud, on a clock that jumps.
The bytes are those of real requests, from the gateway to pods that are processes of this host;
that part needs the `surya` venv (`podbake venv ocr surya`, or the one that the tests keep).
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from podbake.cli.console import print_table
from podbake.core.text import format_size
from podbake.fleet.controller import Controller
from podbake.fleet.providers.base import Rented
from podbake.fleet.state import Phase, Pod
from tests.support import KEPT
from tests.support.fleet_pods import pdf_of, running_gateway, surya_pods
from tests.support.fleet_sim import now, simulate
from tests.support.model_server import ModelServer

BOOT_SECONDS = 300
DOCUMENTS = {"scanned page": "clean_scan.pdf", "born-digital page": "clean_text.pdf"}


def run(scenario):
    with tempfile.TemporaryDirectory() as folder:
        return simulate(Path(folder), scenario)


def boot_times_to_fill(parallel_boots):
    async def scenario(world):
        world.cloud.boot_seconds = BOOT_SECONDS
        world.declare(min_pods=8, parallel_boots=parallel_boots)
        world.start()
        return await world.until(lambda: world.healthy() == 8, within=10 * BOOT_SECONDS)

    return run(scenario) / BOOT_SECONDS


async def adoption(world):
    world.declare(min_pods=11, max_pods=22)
    first = world.start()
    await world.until(lambda: world.healthy() == 11)
    await first.stop(crash=True)
    second = world.start()
    await asyncio.sleep(30)
    assert world.healthy() == 11
    return sum(bool(plan.adopt) for plan, _ in second.passes), len(world.cloud.creates) - 11


def pass_milliseconds(pods):
    """Reconciling a listing, deciding and recording, on the real state file: median and worst."""

    async def scenario(world):
        world.declare(min_pods=pods)
        controller = Controller(world.store, world.cloud, world.cloud.probe, clock=now)
        names = [f"{world.store.declared().prefix}{number}" for number in range(pods)]
        listing = [Rented(name, name, "sim://") for name in names]
        with world.store.transaction():
            fields = Phase.READY, controller.id, now(), now()
            world.store.put(Pod(name, *fields, id=name, url="sim://") for name in names)

        async def listed(prefix):
            return listing

        world.cloud.pods, times = listed, []
        for _ in range(30):
            began = time.perf_counter()
            await controller.list_pods()
            await controller.run_pass()
            times.append((time.perf_counter() - began) * 1000)
        assert len(controller.balancer.pods) == pods
        await controller.close()
        return statistics.median(times), max(times)

    return run(scenario)


async def bytes_sent(mode, server, venv, folder):
    manifest, env = surya_pods(mode, server.url, venv)
    options = {"env": env, "settings": {"surya.venv": venv}}
    sizes = []
    async with running_gateway(folder / mode, manifest, pods=1, **options) as gateway:
        for name in DOCUMENTS.values():
            # The first request also carries the engine's one prediction of readiness.
            for _ in range(1 if sizes else 2):
                gateway.sent.clear()
                (await gateway.read(pdf_of(name))).raise_for_status()
            sizes.append(sum(size for _, size in gateway.sent))
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--no-bytes", action="store_true", help="leave out the part that needs surya"
    )
    arguments = parser.parse_args()

    together, singly = boot_times_to_fill(8), boot_times_to_fill(1)
    passes, rented = run(adoption)
    rows = [
        ("Floor of 8, 8 boots at once", f"{together:.3f} boot times"),
        ("Floor of 8, one at a time", f"{singly:.2f} boot times ({singly / together:.1f}x)"),
        ("11 orphans", f"{passes} pass, {rented} rented"),
    ]
    for pods in (100, 1000):
        median, worst = pass_milliseconds(pods)
        rows.append((f"Pass over {pods} pods", f"{median:.1f} ms, worst {worst:.1f} ms"))
    print_table(("", "Measured"), rows)
    if arguments.no_bytes:
        return

    homes = (KEPT / "locked-venvs" / "surya", Path.home() / ".podbake" / "venvs" / "surya")
    venv = next(filter(Path.is_dir, homes), None)
    if venv is None:
        raise SystemExit("The bytes need the surya venv: run `podbake venv ocr surya`.")
    with ModelServer() as server, tempfile.TemporaryDirectory() as folder:
        pages, model = (
            asyncio.run(bytes_sent(mode, server, venv, Path(folder)))
            for mode in ("vllm-ocr", "vllm")
        )
    rows = [
        (kind, format_size(pdf), format_size(picture), f"{picture / pdf:.1f}x")
        for kind, pdf, picture in zip(DOCUMENTS, pages, model, strict=True)
    ]
    print()
    print_table(("Bytes sent for a", "vllm-ocr pod", "vllm pod", "Ratio"), rows, right=3)


if __name__ == "__main__":
    main()
