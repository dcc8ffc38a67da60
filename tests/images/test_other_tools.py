"""Other engines, scanners and a signer, on an image that podbake pushed to a loopback registry."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from podbake.images.contents import read_manifest
from podbake.images.explain.sbom import sbom
from podbake.images.layout import write_layout
from podbake.images.registry import pull, push, push_index
from tests.images.registry.servers import Answer, serving
from tests.images.samples import image_of, new_name, new_tars
from tests.support.docker import stop, wait_until
from tests.support.layers import tar_of
from tests.support.programs import conda_programs

pytestmark = pytest.mark.image
PROGRAM = ["/opt/podbake/venvs/app/bin/python", "-c", "import till; print(till.VERSION)"]


@pytest.fixture
def shipped(workshop, open_registry, tmp_path):
    workshop.wheel("till", "2.5")
    workshop.simple("till", base="")
    image = workshop.bake()
    (document := tmp_path / "sbom.cdx.json").write_bytes(sbom(image, workshop.cache))
    name = f"{open_registry.address}/other-tools"
    push(image, f"{name}:1", workshop.cache, sbom=document.read_bytes())
    debian = read_manifest(image).base.packages
    return SimpleNamespace(
        name=name, reference=f"{name}@{image.digest}", sbom=document, debian=debian
    )


@pytest.fixture
def run(tmp_path):
    """Runs a program in an empty home. Its proxy refuses all, and must never be asked."""
    with serving(lambda request: Answer(403)) as proxy:
        env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{proxy.address}")
        env |= {"PATH": f"{os.environ['PATH']}:/usr/sbin", "HOME": str(tmp_path)}
        env |= {"SYFT_CHECK_FOR_APP_UPDATE": "false", "COSIGN_PASSWORD": ""}

        def call(*command, succeeds=True):
            done = subprocess.run(command, env=env, capture_output=True, text=True, input="")
            assert proxy.requests == []
            assert (done.returncode == 0) == succeeds, done.stderr[-3000:]
            return done.stdout if succeeds else done.stderr

        yield call


@pytest.fixture(scope="session")
def programs():
    return conda_programs("syft 1.*", "trivy 0.70.*", "cosign 3.0.*")


@pytest.fixture
def state():
    """Not under tmp_path, as engines keep sockets here and a socket's path is short."""
    folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def podman(state):
    podman = ["podman", "--root", state / "data", "--runroot", state / "run"]
    podman += ["--tmpdir", state / "tmp", "--network-config-dir", state / "networks"]
    podman += ["--cgroup-manager", "cgroupfs", "--events-backend", "none", "--runtime", "runc"]
    podman += ["--storage-driver", "overlay", "--storage-opt", "overlay.skip_mount_home=true"]
    return podman


def test_podman_pulls_and_runs_it(shipped, run, podman):
    # Podman's own limits may be above what this process is allowed.
    options = ["--rm", "--network=none", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
    run(*podman, "pull", "--tls-verify=false", shipped.reference)
    assert run(*podman, "run", *options, "--pull=never", shipped.reference, *PROGRAM) == "2.5\n"
    history = run(*podman, "history", "--format", "{{.CreatedBy}}", shipped.reference)
    assert "podbake: Debian: python3" in history.splitlines()


def test_podman_takes_each_architecture_from_an_index(open_registry, cache, run, podman):
    images = {name: image_of(new_tars(2), name) for name in ("amd64", "arm64")}
    name = f"{open_registry.address}/{new_name()}:1"
    push_index(list(images.values()), name, cache, sboms=[b"{}"] * 2)
    for architecture, image in images.items():
        pulled = run(*podman, "pull", "--tls-verify=false", "--arch", architecture, name)
        assert f"sha256:{pulled.strip()}" == image.config_digest


def test_a_base_that_skopeo_packed_with_zstd_is_built_on(desk, open_registry, run, podman):
    key = "-----BEGIN PRIVATE " + f"KEY-----\n{'Qk1hZGVVcA' * 7}\n"
    files = {"etc/passwd": "root:x:0:0::/root:/bin/sh\n", "etc/group": "root:x:0:\n", "a.key": key}
    write_layout(image_of([tar_of(files)]), desk.folder / "base", "latest")
    name = f"{open_registry.address}/{new_name()}"
    copy = ["skopeo", "copy", "--dest-tls-verify=false", "--dest-compress-format", "zstd"]
    run(*copy, f"oci:{desk.folder}/base", f"docker://{name}:base")
    desk.profile("app", "format = 2", base=f'[base]\nimage = "{name}:base"')
    assert desk.run("build", "app", "--no-check", "--push", f"{name}:app").status == 0

    assert pull(f"{name}:app", desk.cache).layers[0].media_type.endswith("+zstd")
    assert "/a.key holds a private key" in desk.run("check", "app", "--only", "no-secrets").out
    run(*podman, "pull", "--tls-verify=false", f"{name}:app")


def test_containerd_pulls_and_runs_it(shipped, run, state):
    unused = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
    (state / "config.toml").write_text(f"version = 2\ndisabled_plugins = {json.dumps(unused)}\n")
    address, log = state / "socket", state / "log"
    command = ["containerd", "--config", state / "config.toml", "--address", address]
    command += ["--root", state / "data", "--state", state / "run"]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        wait_until(lambda: "successfully booted" in log.read_text(), process, log)
        ctr = ["ctr", "--address", address, "--namespace", state.name.replace("_", "x")]
        run(*ctr, "images", "pull", "--plain-http", shipped.reference)
        options = ["--rm", "--fifo-dir", state / "pipes", "--runc-root", state / "runc"]
        assert run(*ctr, "run", *options, shipped.reference, "till", *PROGRAM) == "2.5\n"
    finally:
        stop(process)


def test_syft_finds_the_same_packages_in_the_image_and_in_the_sbom(shipped, run, programs):
    def seen(*arguments):
        report = json.loads(run(programs / "syft", *arguments, "-o", "json"))
        found = {(each["type"], each["name"]): each for each in report["artifacts"]}
        debian = {name: each for (kind, name), each in found.items() if kind == "deb"}
        assert {name: each["version"] for name, each in debian.items()} == shipped.debian
        assert found["python", "till"]["version"] == "2.5"
        assert (report["distro"]["id"], report["distro"]["versionID"][:2]) == ("debian", "12")
        return {name: each["purl"].partition("&upstream=")[2] for name, each in debian.items()}

    catalogers = "dpkg-db-cataloger,python-installed-package-cataloger"
    in_image = seen(
        "scan", "--from", "registry", shipped.reference, "--override-default-catalogers", catalogers
    )
    assert seen("convert", shipped.sbom) == in_image and in_image["libc6"] == "glibc"


def test_trivy_finds_the_same_packages_in_the_image_and_in_the_sbom(shipped, run, programs):
    def version(package, prefix=""):
        epoch, upstream, release = (
            package.get(prefix + part) for part in ("Epoch", "Version", "Release")
        )
        return (f"{epoch}:" if epoch else "") + upstream + (f"-{release}" if release else "")

    def seen(*arguments):
        offline = ["--skip-version-check", "--disable-telemetry", "--offline-scan"]
        offline += ["--skip-db-update", "--skip-java-db-update", "--scanners", "license"]
        command = [programs / "trivy", *arguments, *offline, "--list-all-pkgs", "--format", "json"]
        report = json.loads(run(*command))
        system, found = report["Metadata"]["OS"], {}
        for result in report["Results"]:
            for package in result.get("Packages", ()):
                found.setdefault(result["Type"], {})[package["Name"]] = package
        assert (system["Family"], system["Name"][:2]) == ("debian", "12")
        assert {name: version(each) for name, each in found["debian"].items()} == shipped.debian
        assert found["python-pkg"]["till"]["Version"] == "2.5"
        # What it looks vulnerabilities up by.
        return {
            name: (each["SrcName"], version(each, "Src")) for name, each in found["debian"].items()
        }

    in_image = seen("image", "--image-src", "remote", shipped.reference)
    assert seen("sbom", shipped.sbom) == in_image and in_image["libc6"][0] == "glibc"


def test_cosign_signs_and_verifies_it_with_a_key(shipped, run, programs, workshop, tmp_path):
    cosign = programs / "cosign"
    for owner in ("ours", "theirs"):
        run(cosign, "generate-key-pair", "--output-key-prefix", tmp_path / owner)
    # It trusts no outside service, so none is asked for its keys.
    run(cosign, "trusted-root", "create", "--out", root := tmp_path / "root.json")
    sign = ["sign", "--use-signing-config=false", "--tlog-upload=false", "--trusted-root", root]
    run(cosign, *sign, "--yes", "--key", tmp_path / "ours.key", shipped.reference)
    # The signature shares its list of referrers with the SBOM, and must outlast another push.
    assert push(workshop.bake(), f"{shipped.name}:2", workshop.cache, sbom=b"{}\n").sbom_attached

    verify = [cosign, "verify", "--insecure-ignore-tlog", "--trusted-root", root, "--key"]
    (claim,) = json.loads(run(*verify, tmp_path / "ours.pub", f"{shipped.name}:2"))
    assert shipped.reference.endswith(claim["critical"]["image"]["docker-manifest-digest"])
    assert "signature" in run(*verify, tmp_path / "theirs.pub", shipped.reference, succeeds=False)
