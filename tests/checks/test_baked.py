"""Checks on images that podbake baked, with code run inside them."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from podbake.checks import CHECKS, run_checks, runner
from podbake.core.cache import Cache
from podbake.core.progress import SILENT
from podbake.images import sandbox
from podbake.images.bake import bake
from podbake.images.layout import write_layout
from podbake.images.rootfs import held_rootfs
from podbake.resolver.loader import BUILT_IN, load_profile
from podbake.resolver.lock import read_lock
from podbake.resolver.resolve import write_missing_lock
from tests.conftest import SHARED_CACHE
from tests.support import CASES, EXPECTED
from tests.support.handmade import owned, waiver
from tests.support.layers import image_of, layer_of
from tests.support.profiles import lock_base_as_lite

pytestmark = pytest.mark.image
WHEELS = EXPECTED["wheels"]
ACCEPTED = [name for name, case in WHEELS.items() if case["outcome"] == "accept"]
REFUSED_BY = {
    "clash": ("ownership", ["caseview/__init__.py", "case-view-cli", "case-view-gui"]),
    "weights": ("no-weights", WHEELS["weights"]["site_files"]),
    "lib_missing": ("libraries", ["casenative/core.so", *WHEELS["lib_missing"]["missing"]]),
    "torch_cuda": ("cpu-torch", ["torch/version.py has cuda = '13.0'"]),
    "torch_cpu_with_nvidia": ("cpu-torch", ["case-detector -> nvidia-case-cu13"]),
    "torchvision_mismatch": ("cpu-torch", ["torchvision/version.py has cuda = 13000"]),
}
PROBED = {"app": "twin_locked", "other": "pth_text"}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("checked"))


@pytest.fixture(scope="module")
def baked(tmp_path_factory):
    """baked({venv: case}): a profile of those wheel cases on lite's base, and its image."""

    def build(cases):
        folder = tmp_path_factory.mktemp("cases")
        text = f"[base]\npackages = {list(load_profile(BUILT_IN / 'lite').base.packages)}\n"
        text += waiver("no-weights", "/usr/share/tesseract-ocr/**")
        # The cases reuse names, so each is locked by a profile that sees only its wheels.
        for venv, case in cases.items():
            link = str(CASES / WHEELS[case]["find_links"])
            (folder / venv).mkdir()
            (folder / venv / "profile.toml").write_text(
                f"no-index = true\nfind-links = {[link]}\n[venv.{venv}]\n"
                f"requirements = {WHEELS[case]['install']}\n"
                f"imports = {WHEELS[case].get('imports', [])}\n"
            )
            write_missing_lock(load_profile(folder / venv).venvs[venv], SHARED_CACHE, SILENT)
            text += f'[venv.{venv}]\nfrom = "{venv}"\n'
        (folder / "cases").mkdir()
        (folder / "cases/profile.toml").write_text(text)
        lock_base_as_lite(folder / "cases")
        profile = load_profile(folder / "cases")
        return profile, bake(profile, SHARED_CACHE)

    return build


@pytest.fixture(scope="module")
def probed(baked):
    return baked(PROBED)


def declaring(profile, *names, **keys):
    """The builder itself refuses some faults, so they are declared only after the build."""
    changed = {name: replace(profile.venvs[name], **keys) for name in names}
    for venv in changed.values():
        venv.lock_path.write_text(replace(read_lock(venv.lock_path), inputs=None).render())
    return replace(profile, venvs={**profile.venvs, **changed})


def failures(report):
    return {
        result.check: [finding.message for finding in result.findings]
        for result in report.results
        if result.status != "passed"
    }


def test_the_accepted_wheel_cases_pass_every_check(baked, cache):
    profile, image = baked({case.replace("_", "-"): case for case in ACCEPTED})
    report = run_checks(declaring(profile, "torch-cpu", torch="cpu"), image, cache)
    assert failures(report) == {} and len(report.results) == len(CHECKS)


def test_each_refused_wheel_case_fails_its_own_check(baked, cache):
    profile, image = baked({case.replace("_", "-"): case for case in REFUSED_BY})
    profile = declaring(profile, *(name for name in profile.venvs if "torch" in name), torch="cpu")
    failed = failures(run_checks(profile, image, cache))
    assert failed.keys() == {check for check, _ in REFUSED_BY.values()}
    for case, (check, phrases) in REFUSED_BY.items():
        about = "\n".join(each for each in failed[check] if case.replace("_", "-") in each)
        assert all(phrase in about for phrase in phrases), about


def test_other_bytes_under_the_locked_version_fail(baked, cache):
    profile, image = baked({"app": "twin_changed"})
    shutil.copy(CASES / WHEELS["twin_changed"]["lock"], profile.venvs["app"].lock_path)
    (finding,) = failures(run_checks(profile, image, cache, only=["pins"]))["pins"]
    assert "case-twin==1.0 has sha256" in finding


CONFINED = """
import os, socket, sys, casetwin
assert sys.prefix == "/opt/podbake/venvs/app" and os.getuid() == 10001
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
assert "OF_THE_HOST" not in os.environ and not os.access("/usr", os.W_OK)
assert os.listdir("/tmp") == []
open("/tmp/mine", "w").close()
socket.create_server((socket.gethostname(), 80)), socket.create_connection(("localhost", 80))
"""


def test_imports_and_probes_run_confined_and_can_fail(probed, cache, either_runner, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "1")
    probes = {
        "confined": f"{CONFINED}# {either_runner}",
        "raises": "raise ValueError('no luck')",
        "crashes": "import ctypes; ctypes.string_at(0)",
    }
    profile = declaring(probed[0], "app", probes=probes, imports=("via_pth", "casetwin", "absent"))
    failed = failures(run_checks(profile, probed[1], cache, only=["imports", "probes"]))
    (imports,), (raises, crashes) = failed["imports"], failed["probes"]
    assert "import via_pth: Module" in imports and "import absent: Module" in imports
    assert "casetwin" not in imports
    assert raises.startswith("app: probe raises") and raises.endswith("ValueError: no luck")
    assert crashes == "app: probe crashes exited with status 139"


def test_a_probe_runs_as_python_dash_c_would_run_it(probed, cache):
    probes = {
        "plain": "from __future__ import annotations\nimport pickle, sys\nclass A: ...\n"
        "assert pickle.dumps(A()) and __name__ == '__main__' and sys.argv == ['-c']",
        "source": "import inspect\ndef f(): pass\nassert 'pass' in inspect.getsource(f)",
        "forgets": "\ngc.collect()",
        "ends": "import atexit, ctypes; atexit.register(ctypes.string_at, 0)",
    }
    profile = declaring(probed[0], "app", probes=probes)
    forgets, ends = failures(run_checks(profile, probed[1], cache, only=["probes"]))["probes"]
    assert '"<probe>", line 2' in forgets and "name 'gc' is not defined" in forgets
    assert ends == "app: probe ends exited with status 139"


def test_a_probe_that_hangs_fails(probed, cache, either_runner, monkeypatch):
    monkeypatch.setattr(runner, "TIMEOUT", 1.0)
    profile = declaring(probed[0], "app", probes={"hangs": "import time; time.sleep(600)"})
    failed = failures(run_checks(profile, probed[1], cache, only=["probes"]))
    assert failed == {"probes": ["app: probe hangs did not finish in 1 s"]}


def test_torch_that_only_turns_cuda_when_run_fails(baked, cache):
    profile, image = baked({"app": "torch_cpu"})
    site = profile.venvs["app"].site_packages
    sly = layer_of({f"{site}/sly.pth": "import torch.version; torch.version.cuda = '13.0'"})
    image = image_of([*image.layers[:-1], sly, image.layers[-1]])
    profile = declaring(profile, "app", torch="cpu")
    assert run_checks(profile, image, cache, only=["cpu-torch"], static=True).passed
    (finding,) = failures(run_checks(profile, image, cache, only=["cpu-torch"]))["cpu-torch"]
    assert finding.endswith("torch.version.cuda is '13.0'")


def test_a_flavour_is_asserted_in_the_image_too(baked, cache):
    profile, image = baked({"app": "torch_cuda"})
    profile = declaring(profile, "app", torch="cu130")
    assert run_checks(profile, image, cache, only=["cuda-torch"]).passed
    site = profile.venvs["app"].site_packages
    sly = layer_of({f"{site}/sly.pth": "import torch.version; torch.version.cuda = '12.9'"})
    image = image_of([*image.layers[:-1], sly, image.layers[-1]])
    (finding,) = failures(run_checks(profile, image, cache, only=["cuda-torch"]))["cuda-torch"]
    assert finding.endswith("torch.version.cuda is '12.9'")


def test_one_process_serves_imports_and_torch_but_hides_no_fault(baked, cache, monkeypatch):
    ran, running = [], sandbox.running
    monkeypatch.setattr(sandbox, "running", lambda *given: ran.append(1) or running(*given))
    profile, image = baked({"joined": "torch_cpu"})
    only = ["cpu-torch", "imports"]
    broken = declaring(profile, "joined", torch="cpu", imports=("torch", "absent"))
    sound = declaring(profile, "joined", torch="cpu", imports=("torch",))
    sly = {f"{sound.venvs['joined'].site_packages}/sly.pth": "import torch; torch.version.cuda = 1"}
    cuda = image_of([*image.layers[:-1], layer_of(sly), image.layers[-1]])
    assert run_checks(sound, image, cache, only=only).passed and len(ran) == 1
    assert [*failures(run_checks(broken, image, cache, only=only))] == ["imports"]
    assert [*failures(run_checks(sound, cuda, cache, only=only))] == ["cpu-torch"]


def test_an_early_exit_or_an_optimising_image_passes_nothing(probed, cache):
    profile, image = probed
    quitter = layer_of({f"{profile.venvs['app'].site_packages}/quits.py": "import os; os._exit(0)"})
    image = image_of([*image.layers[:-1], quitter, image.layers[-1]], {"Env": ["PYTHONOPTIMIZE=1"]})
    profile = declaring(profile, "app", imports=("quits", "absent"), probes={"no": "assert False"})
    failed = failures(run_checks(profile, image, cache, only=["imports", "probes"]))
    assert failed["imports"] == ["app: importing exited with status 0"]
    assert failed["probes"][0].endswith("AssertionError")


def test_after_a_bump_only_that_venvs_probes_run(baked, probed, cache, monkeypatch):
    ran, running = [], sandbox.running

    def watched(*arguments):
        ran.append(arguments[-3][0].split("/")[-3])
        return running(*arguments)

    monkeypatch.setattr(sandbox, "running", watched)
    for profile, image in (probed, baked({**PROBED, "app": "twin_changed"})):
        profile = declaring(profile, *PROBED, probes={"bump": "print('bump')"})
        assert run_checks(profile, image, cache, only=["probes"]).passed
    assert sorted(ran) == ["app", "app", "other"]


def test_a_venv_on_the_path_counts_only_for_a_probe_that_starts_its_python(
    baked, probed, cache, monkeypatch
):
    ran, running = [], sandbox.running

    def watched(*arguments):
        ran.append(arguments[-3][-1].rpartition("# ")[2])
        return running(*arguments)

    monkeypatch.setattr(sandbox, "running", watched)
    probes = {"a": "pass # alone", "b": "import os; assert not os.system('python -c 1') # starts"}
    for profile, image in (probed, baked({**PROBED, "app": "twin_changed"})):
        settings = {**image.config["config"], "Env": [f"PATH={profile.venvs['app'].path}/bin"]}
        profile = declaring(profile, "other", probes=probes)
        assert run_checks(profile, image_of(image.layers, settings), cache, only=["probes"]).passed
    assert sorted(ran) == ["alone", "starts", "starts"]


def test_a_pass_outlives_nothing_that_a_run_can_see(probed, cache):
    profile, image = probed
    code = "import os; assert open('note').read() == os.environ.get('WORD', 'up')"
    profile = declaring(profile, "app", probes={"reads": code})

    def passes(note=("up", 0o600, (7, 7)), **config):
        layers = [*image.layers[:-1], layer_of(owned({"/srv/note": note})), image.layers[-1]]
        changed = image_of(layers, {"User": "7:7", "WorkingDir": "/srv", **config})
        return run_checks(profile, changed, cache, only=["probes"]).passed

    assert passes()
    for note in (("no", 0o600, (7, 7)), ("up", 0o200, (7, 7)), ("up", 0o600, (8, 7))):
        assert not passes(note)
    for config in ({"User": "8:7"}, {"WorkingDir": "/"}, {"Env": ["WORD=no"]}):
        assert not passes(**config)


def test_a_probe_that_names_another_venv_runs_again_when_that_changes(baked, probed, cache):
    same = "open(__import__('glob').glob('/opt/podbake/venvs/app/lib/*/*/casetwin*.py')[0])"
    profile, image = probed
    profile = declaring(profile, "other", probes={"reaches": same})
    gone = layer_of({f"{profile.venvs['app'].site_packages}/.wh..wh..opq": ""})
    assert run_checks(profile, image, cache, only=["probes"]).passed
    emptied = image_of([*image.layers, gone], image.config["config"])
    assert "other: probe reaches" in str(failures(run_checks(profile, emptied, cache)))


def test_mounts_reach_into_a_read_only_root(probed, cache, tmp_path):
    (tmp_path / "note").write_text("mounted")
    mounts = [sandbox.Mount(tmp_path, "/etc/new/place"), sandbox.Mount(tmp_path, "/out", True)]
    script = "cp /etc/new/place/note /out/copy && test -f /etc/passwd && ! touch /etc/new/place/x"
    with held_rootfs(probed[1].layers, cache) as root:
        subprocess.run(sandbox.command_line(root, ["sh", "-c", script], mounts=mounts), check=True)
        assert not (root / "etc/new").exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "note"]


ATTACHED = """
import pathlib, sys
from podbake.images.layout import read_layout
from podbake.images.attached import run_attached
from podbake.core.cache import Cache
layout, cache, data = map(pathlib.Path, sys.argv[1:])
script = 'trap "exit 7" TERM; echo $$ $WORD > /cache/note; echo up; sleep 600 & wait'
command = ["sh", "-c", script]
sys.exit(run_attached(read_layout(layout), Cache(cache), command, data=data, env={"WORD": "hi"}))
"""


def test_an_attached_command_is_process_1_and_gets_signals(probed, cache, tmp_path):
    write_layout(probed[1], tmp_path / "image", "cases:latest")
    command = [sys.executable, "-c", ATTACHED, tmp_path / "image", cache.root, tmp_path / "data"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert process.wait(60) == 7
    assert (tmp_path / "data/note").read_text() == "1 hi\n"


def test_lite_passes_and_a_second_check_is_all_cached(built_image):
    image = built_image("lite")
    assert failures(run_checks(load_profile(BUILT_IN / "lite"), image, SHARED_CACHE)) == {}
    again = run_checks(load_profile(BUILT_IN / "lite"), image, SHARED_CACHE)
    assert [result.check for result in again.results if not result.cached] == ["pins"]
