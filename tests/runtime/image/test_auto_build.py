"""An image that ships a lock in place of a venv, as `vllm-ocr` does for docTR."""

import re

import pytest

from podbake.core.cache import Cache
from podbake.core.progress import SILENT
from podbake.images import daemon
from podbake.images.bake import bake
from podbake.resolver.loader import load_profile
from podbake.resolver.resolve import write_missing_lock
from tests.support.pod import eventually
from tests.support.profiles import make_wheel

pytestmark = pytest.mark.image
PROFILE = """
extends = "lite"
find-links = ["wheels"]
no-index = true

[venv.doctr]
requirements = ["not-doctr"]
bake = false
"""
# The one wheel of that lock is not docTR, so this proves a worker's start in the new venv.
BUILT = "No module named 'doctr'"


@pytest.fixture(scope="module")
def unbaked(serving, built_image, tmp_path_factory):
    """unbaked(**variables): a pod of that image, whose only index is a mounted folder."""
    (folder := tmp_path_factory.mktemp("profiles") / "unbaked").mkdir()
    make_wheel(folder / "wheels", "not-doctr")
    (folder / "profile.toml").write_text(PROFILE)
    built_image("lite")
    profile, cache, tag = load_profile(folder), Cache.default(), "podbake-unbaked:test"
    write_missing_lock(profile.venvs["doctr"], cache, SILENT)
    daemon.load(bake(profile, cache), tag)
    volumes = {str(folder / "wheels"): {"bind": "/mnt/wheels", "mode": "ro"}}
    index = {"PIP_FIND_LINKS": "/mnt/wheels", "PIP_NO_INDEX": "1"}
    return lambda **variables: serving(tag, index | variables, volumes=volumes)


def test_the_first_request_builds_it_by_default(unbaked):
    with unbaked() as (_, host, client):
        assert "no venv yet; the first request builds it" in host.check_output("podbake doctor")
        first = client.ocr("faint_line.png", engine="doctr")
        assert (first.status_code, first.headers["Retry-After"]) == (503, "15")
        eventually(lambda: client.get("/v1/venvs/doctr/log").json()["state"] != "building")
        build = client.get("/v1/venvs/doctr/log").json()
        assert (build["state"], build["path"]) == ("built", "/cache/venvs/doctr"), build
        assert BUILT in client.ocr("faint_line.png", engine="doctr").json()["detail"]


def test_without_auto_build_the_command_in_the_error_works(unbaked):
    with unbaked(PODBAKE_DOCTR_AUTO_BUILD="false") as (_, host, client):
        refusal = client.ocr("faint_line.png", engine="doctr")
        assert refusal.status_code == 503 and "Retry-After" not in refusal.headers
        command = re.search(r"Run `(.+?)`", refusal.json()["detail"])[1]
        report = host.check_output("podbake doctor")
        assert re.findall(r"`(podbake venv .+?)`", report) == [command]
        assert "Use an image that has it, such as `ocr`" in report
        assert host.check_output(command) == "/cache/venvs/doctr: built"
        assert BUILT in client.ocr("faint_line.png", engine="doctr").json()["detail"]
