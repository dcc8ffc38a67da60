"""`podbake fleet` as a user runs it, over real `lite` containers."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from podbake.fleet.providers.base import Launch
from podbake.fleet.providers.docker import DockerProvider
from podbake.fleet.state import Phase, Pod
from podbake.fleet.status import report
from podbake.fleet.store import Store
from tests.support import EXPECTED, free_port, podbake
from tests.support.docker import docker_engine
from tests.support.fleet_pods import pdf_of

pytestmark = pytest.mark.image
TITLE = EXPECTED["documents"]["clean.png"]["pages"][0].splitlines()[0]


class Operator:
    def __init__(self, folder, docker_host, docker_client):
        self.env = {"XDG_STATE_HOME": str(folder), "PODBAKE_DATA": str(folder)}
        self.env |= {"DOCKER_HOST": docker_host, "PODBAKE_API_TOKEN": "token"}
        self.folder, self.docker, self.controllers = folder, docker_client, []
        self.state = folder / "podbake" / "fleets" / "default.sqlite"

    def run(self, *arguments):
        return podbake("fleet", *arguments, env=self.env)

    def up(self, *options):
        port = free_port()
        with (self.folder / f"{port}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "podbake.cli", "fleet", "up", "--port", str(port), *options],
                env=os.environ | self.env,
                stderr=log,
            )
        process.url, process.log = f"http://127.0.0.1:{port}", self.folder / f"{port}.log"
        self.controllers.append(process)
        self.until(lambda status: process.url in status["gateways"])
        return process

    def until(self, condition, seconds=600):
        deadline, status = time.monotonic() + seconds, None
        while time.monotonic() < deadline and self.controllers[-1].poll() is None:
            if self.state.exists():
                with closing(Store(self.state)) as store:
                    if store.is_declared() and condition(status := report(store, time.time())):
                        return status
            time.sleep(0.1)
        pytest.fail(f"{status}\n{self.controllers[-1].log.read_text()}")

    def containers(self):
        with closing(Store(self.state)) as store:
            named = {"name": store.declared().prefix}
        return {one["Id"] for one in self.docker.api.containers(all=True, filters=named)}


@pytest.fixture
def operator(tmp_path, docker_host, docker_client):
    operator = Operator(tmp_path, docker_host, docker_client)
    yield operator
    for process in operator.controllers:
        process.kill()
        process.wait()
    for container in operator.containers() if operator.state.exists() else ():
        docker_client.api.remove_container(container, v=True, force=True)


def ids(status):
    return {pod["id"] for pod in status["pods"]}


def test_a_floor_of_4_serves_refills_is_adopted_and_goes_down(operator, loaded_image):
    image, api = loaded_image("lite"), operator.docker.api
    # It has the look of one of the fleet's, and must outlast all that follows.
    foreign = operator.docker.containers.create(
        image, name="podbake-default-0-0", labels={"podbake.fleet.port": "1"}, network_mode="none"
    )
    options = ["--image", image, "--min-pods", "4", "--max-pods", "8", "--network", "host"]
    options += ["--pages-per-pod", "2", "--env", "PODBAKE_TESSERACT_INSTANCES=1"]
    first = operator.up(*options)

    together = operator.until(lambda status: status["pods"])
    assert (len(together["pods"]), len({pod["age_s"] for pod in together["pods"]})) == (4, 1)
    warm = operator.until(lambda status: status["ready"] == 4)
    assert operator.containers() == ids(warm)
    assert len({pod["url"] for pod in warm["pods"]}) == 4
    assert httpx.get(warm["pods"][0]["url"] + "/v1/manifest", trust_env=False).status_code == 401

    # Its engine is frozen first, so that it surely holds pages when it is killed.
    victim = warm["pods"][0]["id"]
    (server,) = psutil.Process(api.inspect_container(victim)["State"]["Pid"]).children()
    for worker in server.children():
        worker.suspend()
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(
            httpx.post,
            f"{first.url}/v1/ocr",
            files={"file": pdf_of(*["clean_scan.pdf"] * 6)},
            headers={"Authorization": "Bearer token"},
            timeout=600,
            trust_env=False,
        )
        operator.until(lambda status: status["pods"][0]["load"])
        api.kill(victim)
        document = reading.result().json()
    assert [TITLE in page["text"] for page in document["pages"]] == [True] * 6
    assert [page["index"] for page in document["pages"]] == list(range(6))

    refilled = operator.until(lambda status: status["ready"] == 4 and victim not in ids(status))
    assert operator.containers() == ids(refilled) > ids(warm) - {victim}
    assert "exit status 137" in refilled["lost_pods"][0]["fault"]

    first.kill()
    second = operator.up()
    adopted = operator.until(lambda s: s["gateways"] == [second.url] and s["ready"] == 4)
    assert operator.containers() == ids(adopted) == ids(refilled)
    assert operator.run("status").stdout.count(" ready  ") == 4

    down = operator.run("down")
    assert (down.returncode, operator.containers()) == (0, set()), down.stderr
    assert second.wait(120) == 0
    assert "Adopted 4 of 4 pods" in second.log.read_text()
    assert "creating" not in second.log.read_text()
    foreign.remove(v=True)


def test_a_boot_that_fails_says_why_and_a_signal_leaves_the_fleet_declared(operator, loaded_image):
    options = ["--image", loaded_image("lite"), "--network", "host", "--env", "PODBAKE_DPI=fine"]
    controller = operator.up(*options)
    status = operator.until(lambda status: status["lost_pods"])
    assert "PODBAKE_DPI" in status["lost_pods"][0]["fault"]
    controller.terminate()
    assert controller.wait(120) == 0
    assert "no controller is running" in operator.run("status").stdout
    assert (operator.run("down").returncode, operator.containers()) == (0, set())


def test_a_container_that_was_never_started_is_started_and_no_other_engine_will_do(
    operator, loaded_image, monkeypatch
):
    options = ["--image", loaded_image("lite"), "--network", "host", "--min-pods", "0"]
    controller = operator.up(*options)
    controller.terminate()
    controller.wait(120)
    # What a controller leaves when it is killed between Docker's create and start.
    monkeypatch.setenv("DOCKER_HOST", operator.env["DOCKER_HOST"])
    with closing(Store(operator.state)) as store:
        declared = store.declared()
        provider = DockerProvider(declared.spec)
        provider._api.start = lambda container: None
        launch = Launch(f"{declared.prefix}a", declared.image, store.manifest(), declared.pod_env())
        left = asyncio.run(provider.create(launch))
        asyncio.run(provider.close())
        store.put([Pod(left.name, Phase.CREATING, "killed", time.time(), time.time())])
    assert operator.docker.containers.get(left.id).status == "created"

    controller = operator.up("--min-pods", "1")
    warm = operator.until(lambda status: status["ready"] == 1)
    assert (ids(warm), warm["lost_pods"]) == ({left.id}, [])

    with docker_engine() as other:
        refused = podbake("fleet", "down", env=operator.env | {"DOCKER_HOST": other.host})
    assert refused.returncode == 2
    assert operator.env["DOCKER_HOST"] in refused.stderr
    assert ids(operator.until(lambda status: status["ready"] == 1)) == operator.containers()
    assert (operator.run("down").returncode, operator.containers()) == (0, set())


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "Give --network host"), (["--network", "host"], 'Docker has no image "absent"')],
)
def test_what_docker_lacks_is_found_before_anything_is_rented(operator, options, message):
    result = operator.run("up", "--image", "absent", "--port", "0", *options)
    assert (result.returncode, operator.state.exists()) == (2, False)
    assert message in result.stderr
