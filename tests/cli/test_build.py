"""`podbake build` and `run` on small profiles, with a real base, sandbox and Docker."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from podbake.core.cache import Cache
from podbake.images import sandbox
from podbake.images.contents import read_manifest
from podbake.images.launch import Mount
from podbake.images.layout import read_layout
from podbake.images.rootfs import rootfs
from tests.support import CASES, EXPECTED, podbake
from tests.support.profiles import TESSDATA_WAIVER, members, seed_base

pytestmark = pytest.mark.image
VENV = "/opt/podbake/venvs/app"
SITE = f"{VENV}/lib/python3.11/site-packages"
NAMED = {
    "clash": ["caseview/__init__.py", "case-view-gui", "case-view-cli"],
    "weights": ["caseweights/model.pth", "caseweights/model.safetensors"],
    "torch_cuda": ["version.py"],
    "torch_cpu_with_nvidia": ["nvidia-case-cu13"],
    "torchvision_mismatch": ["torchvision"],
    "lib_missing": ["libcaseabsent.so.1"],
    "twin_changed": ["expected sha256:7cfcc057", "actual"],
}


def built(workshop, *options, name="app"):
    result = workshop.run("build", name, "--json", *options)
    assert result.status == 0, result.out + result.err
    return json.loads(result.out)


def inside(workshop, *command):
    result = workshop.run("run", "app", "--", *command)
    assert result.status == 0, result.err
    return result.out.strip()


def fresh_cache(workshop, name):
    cache = Cache(workshop.folder / name)
    seed_base(cache, workshop.cache)
    return cache


@pytest.mark.parametrize("name", EXPECTED["wheels"])
def test_wheel_case(workshop, name):
    case = EXPECTED["wheels"][name]
    more = f"imports = {json.dumps(case.get('imports', []))}\n"
    more += 'torch = "cpu"\n' if "cuda" in case else ""
    folder = workshop.simple(
        *case["install"], more=more + TESSDATA_WAIVER, links=[CASES / case["find_links"]]
    )
    if "lock" in case:
        shutil.copy(CASES / case["lock"], folder / "app.lock")
        shutil.rmtree(workshop.cache.root / "wheels", ignore_errors=True)
    result = workshop.run("build", "app", "--out", "image")
    if case["outcome"] == "refuse":
        assert result.status in (1, 2)
        assert [part for part in NAMED[name] if part not in result.out + result.err] == []
        return
    assert result.status == 0, result.out + result.err
    files = members(read_layout(workshop.folder / "image").layers[1:])
    assert not [path for path in files if ".data" in path]
    for path in case.get("venv_files", []):
        assert f"{VENV}/{path}" in files
    for path in case.get("site_files", []):
        assert f"{SITE}/{path}" in files
    for path, mode in case.get("site_modes", {}).items():
        assert f"{files[f'{SITE}/{path}'][0].mode:o}" == mode
    for script, output in case.get("venv_runs", {}).items():
        assert inside(workshop, f"{VENV}/{script}") == output


def test_a_venv_is_ordinary_isolated_and_uses_its_bytecode(workshop):
    workshop.wheel("alpha", requires=["beta", "unwanted"])
    workshop.wheel("beta")
    other = '[venv.other]\nrequirements = ["beta"]'
    workshop.simple("alpha", more=f'exclude = ["unwanted"]\n{other}')
    root = rootfs(workshop.bake().layers, workshop.cache)

    def run(*command):
        job = sandbox.Job(command, mounts=[Mount(Path(find_uv_bin()), "/uv")])
        return sandbox.run(root, job).output

    problems = run("/uv", "--no-cache", "pip", "check", "--python", VENV)
    assert "Found 1 incompatibility" in problems
    assert "`unwanted`" in problems
    assert "code object from '" + f"{SITE}/alpha/__pycache__" in run(
        f"{VENV}/bin/python", "-vc", "import alpha"
    )
    other_python = "/opt/podbake/venvs/other/bin/python"
    assert "No module named 'alpha'" in run(other_python, "-c", "import beta, alpha")


def test_the_base_holds_nothing_of_this_host(workshop):
    workshop.simple()
    root = rootfs(workshop.bake().layers[:1], workshop.cache)
    assert [(root / "etc" / name).read_text() for name in ("hostname", "resolv.conf")] == ["", ""]
    assert not [
        path
        for path in (root / "etc/apt").rglob("*")
        if path.is_file() and b"://" in path.read_bytes()
    ]


def test_the_digest_is_the_same_anywhere_and_two_builds_may_share_a_cache(workshop):
    source = "".join(f"def f{n}(): return {{'a{n}', 'b', '/'}}\n" for n in range(200))
    workshop.wheel("alpha", files={"alpha/__init__.py": source, "alpha/è.py": source})
    folder = workshop.simple("alpha", more='[[files]]\nsource = "app.lock"\ndestination = "/tmp/"')
    expected = built(workshop, "--no-check")["digest"]
    elsewhere = shutil.copytree(workshop.folder, workshop.folder.parent / "else where")
    (elsewhere / "profiles/app/app.lock").chmod(0o600)
    os.utime(elsewhere / "profiles/app/app.lock", (0, 0))
    changed = {"TZ": "Asia/Tokyo", "LC_ALL": "C", "SOURCE_DATE_EPOCH": "1", "PYTHONHASHSEED": "7"}
    environment = {**os.environ, **changed, "PODBAKE_CACHE": str(fresh_cache(workshop, "é").root)}
    command = [sys.executable, "-m", "podbake.cli", "build", "app", "--no-check", "--out", "../out"]
    builds = [
        subprocess.Popen(command, cwd=place, env=environment, umask=0o077, stdout=subprocess.PIPE)
        for place in (elsewhere, folder.parents[1])
    ]
    assert [build.communicate()[0].split()[-1].decode() for build in builds] == [expected] * 2
    copy = ["skopeo", "copy", "oci:../out:podbake-app:latest", "dir:copy"]
    subprocess.run(copy, check=True, capture_output=True)


def test_damage_interruption_and_a_full_disk_never_yield_a_wrong_image(workshop):
    files = {f"big/m{n}.py": f"X = {random.Random(n).randbytes(20_000)!r}" for n in range(99)}
    workshop.wheel("big", files=files)
    workshop.simple("big")
    expected = built(workshop, "--no-check")["digest"]
    cache = fresh_cache(workshop, "cache")
    base = set((cache.root / "blobs/sha256").iterdir())
    arguments, env = ("build", "app", "--no-check", "--out", "image"), {"PODBAKE_CACHE": cache.root}

    command = [sys.executable, "-m", "podbake.cli", *arguments]
    with subprocess.Popen(command, env={**os.environ, **env}, stderr=subprocess.PIPE) as killed:
        assert any(b"Baking" in line for line in killed.stderr)
        killed.send_signal(signal.SIGKILL)
    limit = (resource.RLIMIT_FSIZE, (500_000, 500_000))
    full = podbake(*arguments, env=env, preexec_fn=lambda: resource.setrlimit(*limit))
    assert (full.returncode, "Traceback" in full.stderr) == (1, False)
    assert not (workshop.folder / "image/index.json").exists()
    assert podbake(*arguments, env=env).stdout.split()[-1] == expected

    kept = [*cache.root.glob("**/blobs/sha256/*"), *workshop.folder.glob("image/blobs/sha256/*")]
    for path in {*map(Path.resolve, kept), *cache.root.glob("records/layers/*")} - base:
        status, content = path.stat(), bytearray(path.read_bytes())
        content[len(content) // 2 :] = bytes(len(content) - len(content) // 2)
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert podbake(*arguments, env=env).stdout.split()[-1] == expected
    subprocess.run(["skopeo", "copy", "oci:image", "dir:copy"], check=True, capture_output=True)


def test_a_child_shares_its_parents_layers_and_fails_once_the_parent_is_bumped(workshop):
    for name in ("alpha", "beta"):
        workshop.wheel(name)
    workshop.simple("alpha", name="parent", more=TESSDATA_WAIVER)
    workshop.profile("child", 'extends = "parent"\n[venv.more]\nrequirements = ["alpha", "beta"]')
    parent, child = (
        read_layout(workshop.folder / built(workshop, "--out", name, name=name)["layout"])
        for name in ("parent", "child")
    )
    assert child.layers[: len(parent.layers) - 1] == parent.layers[:-1]
    assert read_manifest(child).extends == ("parent",)
    assert workshop.run("check", "parent", "child").status == 0
    workshop.wheel("alpha", "2.0")
    workshop.run("lock", "parent", "-P", "alpha")
    result = workshop.run("check", "child")
    assert result.status == 1
    assert "pins failed" in result.out


def test_a_lock_that_lacks_a_dependency_is_refused(workshop):
    workshop.wheel("alpha", requires=['beta ; extra == "more"'])
    workshop.wheel("beta")
    lock = workshop.simple("alpha[more]") / "app.lock"
    wheels = read_manifest(workshop.bake()).venvs["app"].wheels
    assert [(w.requested, w.required_by) for w in wheels] == [(True, ()), (False, ("alpha",))]
    lock.write_text(lock.read_text().partition("beta==")[0])
    assert "alpha needs beta, and the lock has none" in workshop.run("build", "app").err


def test_an_unbaked_venv_ships_only_its_lock(workshop):
    workshop.wheel("alpha")
    folder = workshop.simple("alpha", more="bake = false")
    files = members(workshop.bake().layers[-1:])
    assert files["/opt/podbake/locks/app.lock"][1] == (folder / "app.lock").read_bytes()
    assert VENV not in files


def test_any_python_image_runs_in_docker_and_in_the_sandbox(
    workshop, docker_host, docker_client, monkeypatch
):
    workshop.wheel("alpha")
    folder = workshop.profile(
        "app",
        'entrypoint = ["python", "/lib/app/main.py"]\ncmd = ["default"]\nuser = "1234"\n'
        'env = { GREETING = "perché $HOME" }\nlabels = { team = "ocr" }\n'
        'files = [{ source = "app", destination = "/lib/app" },'
        ' { source = "app", destination = "/tmp/x" }]\n'
        f'[venv.app]\nrequirements = ["alpha"]\n{TESSDATA_WAIVER}',
    )
    (folder / "app").mkdir()
    (folder / "app/main.py").write_text(
        "import alpha, os, sys\nopen('/tmp/writable', 'w')\n"
        "print(os.getuid(), os.environ['GREETING'], os.environ['GIVEN'], *sys.argv[1:])\n"
        "sys.exit(3)"
    )
    assert "none answers" in workshop.run("build", "app", "--load").err
    assert "not been built" in workshop.run("run", "app").err
    built(workshop)
    sandboxed = workshop.run("run", "app", "-e", "GIVEN=x")
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    contained = workshop.run("run", "app", "-e", "GIVEN=x")
    assert {(each.status, each.out) for each in (sandboxed, contained)} == {
        (3, "1234 perché $HOME x default\n")
    }
    tag = built(workshop, "--load", "--tag", "any-python")["tag"]
    assert docker_client.images.get(tag).labels["team"] == "ocr"


def test_an_image_that_fails_its_checks_is_not_loaded(
    workshop, docker_host, docker_client, monkeypatch
):
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    workshop.simple(more=f'imports = ["absent"]\n{TESSDATA_WAIVER}')
    result = workshop.run("build", "app", "--load", "--tag", "never-loaded")
    assert (result.status, "imports failed" in result.out) == (1, True)
    assert not docker_client.images.list("never-loaded")


@pytest.mark.parametrize(
    ("source", "destination", "said"),
    [
        ("absent", "/x", "does not exist"),
        ("profile.toml", "/etc", "is a folder"),
        ("profile.toml", "/etc/passwd/x", "is a file in the base"),
        ("profile.toml", "/opt/podbake/manifest.json", "reserved"),
    ],
)
def test_a_bad_file_entry_is_refused(workshop, source, destination, said):
    workshop.simple(more=f'[[files]]\nsource = "{source}"\ndestination = "{destination}"')
    result = workshop.run("build", "app")
    assert (result.status, said in result.err) == (2, True)


def test_out_replaces_no_one_elses_files(workshop):
    workshop.simple()
    assert "did not write" in workshop.run("build", "app", "--out", "profiles").err
