"""One profile for two architectures, with real qemu, on a base of Debian's own shell."""

import json
import subprocess

import pytest

from podbake.core.platform import AMD64, ARM64
from podbake.core.progress import SILENT
from podbake.images import sandbox
from podbake.images.base.apt import Archives
from podbake.images.downloads import downloaded
from podbake.images.registry import pull, push_index
from tests.conftest import SHARED_CACHE
from tests.images.samples import image_of, new_name
from tests.support.profiles import members

pytestmark = pytest.mark.image


@pytest.fixture(scope="module")
def shells():
    """Emulating dpkg for a whole base would take minutes."""

    def image(architecture):
        archives = Archives("bookworm", architecture, SHARED_CACHE, SILENT)
        pin = archives.resolve(["busybox-static"], {})["busybox-static"]
        assert not archives.fetch([pin])
        unpack = ["dpkg-deb", "--fsys-tarfile", downloaded(pin.sha256, SHARED_CACHE)]
        return image_of([subprocess.check_output(unpack)], architecture.name)

    return [image(AMD64), image(ARM64)]


@pytest.fixture
def both(shells, desk, secure_registry):
    name = f"{secure_registry.address}/{new_name()}"
    push_index(shells, f"{name}:base", desk.cache)
    desk.modern(
        f"""platforms = ["linux/amd64", "linux/arm64"]\ncmd = ["/bin/busybox", "cat", "/machine"]
[base]\nimage = "{name}:base"
[[step]]\nrun = ["/bin/busybox", "sh", "-c", "/bin/busybox uname -m > /machine"]"""
    )
    return name


def test_both_are_built_checked_and_pushed_as_one_index(desk, both):
    built = json.loads(desk.succeed("build", "app", "--push", f"{both}:1", "--json").out)
    assert {each["platform"] for each in (built, *built["others"])} == {str(AMD64), str(ARM64)}
    locks = {path.name for path in (desk.folder / "profiles/app").glob("*.lock")}
    assert locks == {"base.lock", "base.arm64.lock"}
    for architecture in (AMD64, ARM64):
        pushed = pull(f"{both}:1", desk.cache, architecture)
        assert members(pushed.layers[1:])["/machine"][1].decode().strip() == architecture.machine
        ran = desk.succeed("run", "app", "--platform", architecture.name)
        assert ran.out.strip() == architecture.machine


def test_one_can_be_picked_and_is_then_the_one_that_runs(desk, both):
    desk.succeed("build", "app", "--platform", "linux/arm64")
    assert not (desk.folder / "profiles/app/base.lock").exists()
    assert desk.succeed("run", "app").out == "aarch64\n"


def test_without_qemu_a_step_is_refused_and_not_left_out(desk, both, monkeypatch, tmp_path):
    monkeypatch.setattr(sandbox, "qemu", lambda architecture: None)
    monkeypatch.setattr(sandbox, "_SYSCTL", tmp_path)
    result = desk.run("build", "app")
    assert (result.status, "Install qemu-user-static" in result.err) == (1, True)
