import asyncio
import os
import signal
import sys

import pytest

from podbake.runtime.processes import describe_exit, group_members, start_child, venv_environment
from tests.support.engines import alive, until

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_process_left")]

# Prints the id of a child of its own, which ignores SIGTERM.
FAMILY = ["sh", "-c", "sh -c 'trap \"\" TERM; echo $$; exec sleep 600' & wait"]
STUBBORN = """
import signal, time
signal.signal(signal.SIGTERM, lambda *_: print("asked to stop", flush=True))
print("ready", flush=True)
time.sleep(600)
"""


async def test_a_group_is_ended_whole_although_its_leader_is_dead():
    child = await start_child(FAMILY)
    orphan = int(await until(child.log_tail))
    os.kill(child.pid, signal.SIGKILL)
    assert describe_exit(await child.wait()) == "was killed by SIGKILL"
    assert group_members(child.pid) == [orphan]
    await child.end(grace=0.05)
    assert not alive(orphan)


@pytest.mark.parametrize("cancels", [1, 3])
async def test_ending_a_group_is_seen_through_however_often_it_is_cancelled(cancels):
    child = await start_child([sys.executable, "-c", STUBBORN])
    await until(child.log_tail)
    ending = asyncio.create_task(child.end(grace=600))
    try:
        await until(lambda: "asked to stop" in child.log_tail())
        for _ in range(cancels):
            ending.cancel()
            await asyncio.wait([ending], timeout=0.01)
            assert not ending.done()
    finally:
        os.kill(child.pid, signal.SIGKILL)
    with pytest.raises(asyncio.CancelledError):
        await ending
    assert (child.returncode, child.tether.returncode) == (-signal.SIGKILL, 0)


async def test_a_group_does_not_outlive_a_parent_that_is_killed():
    program = f"""
import asyncio
from podbake.runtime.processes import start_child
async def main():
    child = await start_child({FAMILY!r})
    while not child.log_tail():
        await asyncio.sleep(0.01)
    print(child.pid, child.log_tail(), flush=True)
    await child.wait()
asyncio.run(main())
"""
    parent = await start_child([sys.executable, "-c", program])
    family = [int(pid) for pid in (await until(parent.log_tail)).split()]
    assert all(map(alive, family))
    os.killpg(parent.pid, signal.SIGKILL)
    await parent.end()
    await until(lambda: not any(map(alive, family)))


async def test_a_program_that_is_missing_raises_and_leaves_nothing():
    with pytest.raises(FileNotFoundError):
        await start_child(["/absent/program"])


async def test_a_venvs_own_cuda_libraries_come_before_the_hosts(tmp_path):
    site = tmp_path / "lib/python3.11/site-packages"
    for folder in ("nvidia/cudnn/lib", "nvidia/cublas/lib", "nvidia_cutlass_dsl/stubs/lib"):
        (site / folder).mkdir(parents=True)
    environment = venv_environment(tmp_path, {"LD_LIBRARY_PATH": "/host", "PYTHONPATH": "/other"})
    assert environment["LD_LIBRARY_PATH"] == (
        f"{site}/nvidia/cublas/lib:{site}/nvidia/cudnn/lib:/host"
    )
    assert environment["PATH"].startswith(f"{tmp_path}/bin:/")
    assert "PYTHONPATH" not in environment
    # An empty entry would mean the working folder.
    assert "LD_LIBRARY_PATH" not in venv_environment(tmp_path / "cpu", {})
    assert not venv_environment(tmp_path, {})["LD_LIBRARY_PATH"].endswith(":")
