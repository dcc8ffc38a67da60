import asyncio
import os
import shlex
import signal

import httpx
import psutil
import pytest

from podbake.runtime.errors import Unavailable
from podbake.runtime.gpu import Governor
from podbake.runtime.processes import group_members
from podbake.runtime.serving import ServerDied
from podbake.runtime.settings import Settings
from podbake.runtime.settings.sections import GpuSettings
from tests.support import free_port
from tests.support.cards import GB, SimulatedCard
from tests.support.engines import until
from tests.support.model_server import COMMAND, ModelServer
from tests.support.real_server import SMALL_MODEL, transformers_command

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.usefixtures("offline_hub")]


def managed(*arguments, **values):
    return {"model": "org/text", "command": [*COMMAND, *map(str, arguments)], **values}


async def chat(servers, model=None):
    async with (
        servers.use(servers.spec_for(model)) if model else servers.default() as endpoint,
        httpx.AsyncClient(trust_env=False, verify=False, timeout=600) as client,
    ):
        messages = [{"role": "user", "content": "Hello"}]
        body = {"model": endpoint.name, "messages": messages, "max_tokens": 20}
        reply = await client.post(
            f"{endpoint.url}/chat/completions", json=body, headers=endpoint.headers
        )
        return reply.raise_for_status().json()["choices"][0]["message"]["content"]


def status(servers, model="org/text"):
    return servers.status(servers.spec_for(model))


async def test_vllm_runs_from_its_venv_on_loopback_with_its_libraries_first(
    hub, tmp_path, monkeypatch
):
    venv = tmp_path / "venv"
    (libraries := venv / "lib/python3.11/site-packages/nvidia/cublas/lib").mkdir(parents=True)
    (venv / "bin").mkdir()
    (venv / "bin/python").touch()
    script = f'#!/bin/sh\n[ "$1" = serve ] && shift && exec {shlex.join(COMMAND)} "$@"\n'
    (venv / "bin/vllm").write_text(script)
    (venv / "bin/vllm").chmod(0o755)
    (weights := tmp_path / "data/models/text").mkdir(parents=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/host/lib")
    monkeypatch.setenv("PODBAKE_API_TOKEN", "not for vLLM")
    servers = hub(vllm={"model": "org/text", "venv": venv, "max_model_len": 512}).servers

    assert await asyncio.gather(chat(servers), chat(servers)) == ["You said: Hello"] * 2
    process = psutil.Process(status(servers)["pid"])
    assert str(weights) in process.cmdline()
    assert process.environ()["LD_LIBRARY_PATH"] == f"{libraries}:/host/lib"
    assert process.environ()["VLLM_NO_USAGE_STATS"] == "1"
    assert "PODBAKE_API_TOKEN" not in process.environ()
    async with servers.default() as endpoint:
        assert endpoint.context == 512
        assert endpoint.url.startswith("http://127.0.0.1:")
        assert httpx.get(f"{endpoint.url}/models", trust_env=False).status_code == 401


async def test_a_loading_model_holds_requests_and_the_pod_is_not_ready(hub, tmp_path):
    servers = hub(vllm=managed("--load-until", tmp_path / "go", preload=True)).servers
    await servers.start()
    pid = await until(lambda: status(servers).get("pid"))
    impatient, patient = asyncio.create_task(chat(servers)), asyncio.create_task(chat(servers))
    await until(lambda: status(servers)["requests"] == 3)
    impatient.cancel()
    assert not servers.ready()
    (tmp_path / "go").touch()
    assert await patient == "You said: Hello"
    assert servers.ready() and status(servers)["pid"] == pid

    await servers.stop("org/text")
    assert servers.ready(), "a model that was only stopped returns at the next request"
    await chat(servers)
    os.kill(pid := status(servers)["pid"], signal.SIGKILL)
    await until(lambda: status(servers)["state"] == "failed")
    await until(servers.ready)
    assert status(servers)["pid"] != pid


@pytest.mark.parametrize(
    ("last_line", "advice"),
    [
        ("ValueError: Free memory on device is less than desired", "gpu_share"),
        ("OSError: We couldn't connect to 'https://huggingface.co'", "data/models/text"),
        ("Segmentation fault", "podbake doctor"),
    ],
)
async def test_a_server_that_dies_as_it_loads_gives_its_last_lines(hub, last_line, advice):
    servers = hub(vllm=managed("--crash", last_line)).servers
    with pytest.raises(Unavailable, match="exited with status 1 as it loaded") as failure:
        await chat(servers)
    assert failure.value.message.endswith(f"INFO loading org/text\n{last_line}")
    assert advice in failure.value.hint
    await until(lambda: status(servers)["state"] == "failed")


@pytest.mark.parametrize(
    ("vllm", "said"),
    [
        ({}, "serves no model"),
        ({"model": "org/text"}, "podbake venv vllm vllm"),
        ({"model": "org/text", "command": "/no/program"}, "Cannot run /no/program"),
        (managed(model="/no/weights"), "No weights at /no/weights"),
        (managed("--load-until", "/never", start_timeout_s=0.3), "within 0.3 s"),
    ],
)
async def test_what_cannot_start_says_why(hub, vllm, said):
    with pytest.raises(Unavailable) as failure:
        await chat(hub(vllm=vllm).servers)
    assert said in failure.value.detail


async def test_a_server_killed_in_mid_request_leaves_nothing_and_returns(hub, tmp_path):
    servers = hub(vllm=managed("--mode", "hang", "--once", tmp_path / "asked")).servers
    request = asyncio.create_task(chat(servers))
    await until((tmp_path / "asked").exists)
    pid = status(servers)["pid"]
    assert len(group_members(pid)) == 2
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ServerDied, match=r"(?s)killed by SIGKILL.*INFO serving"):
        await request
    assert group_members(pid) == []
    assert await chat(servers) == "You said: Hello"


async def test_a_server_that_outlives_its_engine_is_replaced(hub, tmp_path):
    servers = hub(vllm=managed("--mode", "engine-dead", "--once", tmp_path / "asked")).servers
    with pytest.raises(ServerDied, match="stopped answering"):
        await chat(servers)
    assert await chat(servers) == "You said: Hello"


async def test_a_refused_request_leaves_the_server_alone(hub):
    servers = hub(vllm=managed("--mode", "http-500")).servers
    with pytest.raises(httpx.HTTPStatusError):
        await chat(servers)
    assert status(servers)["state"] == "ready"


async def test_servers_are_stopped_singly_even_as_they_load(hub, tmp_path):
    (gate := tmp_path / "go").touch()
    servers = hub(vllm=managed("--load-until", gate)).servers
    await asyncio.gather(chat(servers), chat(servers, "org/other"))
    text, other = status(servers)["pid"], status(servers, "org/other")["pid"]
    assert not await servers.stop("org/text", "another name")
    assert await servers.stop("org/text", "org/text")
    assert group_members(text) == [] and len(group_members(other)) == 2

    gate.unlink()
    request = asyncio.create_task(chat(servers))
    text = await until(lambda: status(servers)["pid"])
    assert await servers.stop("org/text")
    with pytest.raises(Unavailable, match="stopped as it loaded"):
        await request
    assert group_members(text) == []


async def test_eviction_stops_only_the_server_that_must_go(hub):
    governor = Governor(GpuSettings(poll_s=0.001), SimulatedCard())
    servers = hub(governor, vllm=managed(gpu_share=0.3)).servers
    surya = Settings().surya.model
    await chat(servers, surya)
    await chat(servers)
    pid, text = status(servers, surya)["pid"], status(servers)["pid"]
    assert (await governor.release(10 * GB))["evicted"] == [f"vllm:{surya}"]
    assert group_members(pid) == [] and status(servers)["pid"] == text
    assert await chat(servers, surya) == "You said: Hello"


async def test_a_reload_lets_requests_finish_and_keeps_what_it_does_not_outdate(hub):
    engines = hub(vllm=managed())
    servers = engines.servers
    await chat(servers, "org/other")
    other = status(servers, "org/other")["pid"]
    async with servers.default():
        old = status(servers)["pid"]
        await servers.reload(Settings(data=engines.settings.data, vllm=managed(max_model_len=99)))
        async with servers.default() as endpoint:
            assert endpoint.context == 99
        assert group_members(old)
    await until(lambda: not group_members(old))
    assert status(servers, "org/other")["pid"] == other


async def test_an_external_server_serves_instead(hub):
    with ModelServer("theirs", key="k") as server:
        assert await chat(hub(vllm={"server_url": server.url, "api_key": "k"}).servers)
        assert server.requests[0]["model"] == "theirs"
        with pytest.raises(Unavailable, match="refuses the key"):
            await chat(hub(vllm={"server_url": server.url}).servers)
    with pytest.raises(Unavailable, match="cannot be reached") as failure:
        await chat(hub(vllm={"server_url": f"http://me:pw@127.0.0.1:{free_port()}"}).servers)
    assert "pw" not in failure.value.detail


async def test_a_real_transformers_serve_is_started_used_and_killed(hub, engine_venv):
    command = transformers_command(engine_venv("surya"))
    servers = hub(vllm={"model": SMALL_MODEL, "command": command}).servers
    assert len((await chat(servers)).split()) >= 3
    pid = status(servers, SMALL_MODEL)["pid"]
    request = asyncio.create_task(chat(servers))
    await until(lambda: status(servers, SMALL_MODEL)["requests"])
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ServerDied, match="killed by SIGKILL"):
        await request
    assert group_members(pid) == []
