"""Indexes, credentials and certificates, as pip's and uv's users set them."""

import os
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import SILENT
from podbake.resolver.fetch import wheels_of
from podbake.resolver.freshness import require_current
from podbake.resolver.loader import load_profile
from podbake.resolver.sources import user_sources
from tests.support import CASES, free_port
from tests.support.index import company_certificate, package_index
from tests.support.profiles import make_wheel

LOGIN = "me:h/u@sh"
QUOTED = "me:h%2Fu%40sh"


@pytest.fixture
def served(desk):
    folder = desk.folder / "served"
    make_wheel(folder, "alpha", requires=["beta"])
    make_wheel(folder, "beta")
    declare(desk, '["alpha"]')
    return folder


def declare(desk, requirements, more=""):
    (desk.folder / "profiles/app").mkdir(parents=True, exist_ok=True)
    text = f"[venv.app]\nrequirements = {requirements}\n{more}"
    (desk.folder / "profiles/app/profile.toml").write_text(text)


def fetched(desk):
    venv = load_profile("app").venvs["app"]
    wheels = wheels_of(venv, require_current(venv), desk.cache, SILENT)
    return [f"{wheel.name} {wheel.version}" for wheel in wheels]


def lock_and_fetch(desk):
    result = desk.run("lock")
    assert result.status == 0, result.err
    assert "127.0.0.1" not in (desk.folder / "profiles/app/app.lock").read_text()
    return fetched(desk)


def configure(way, url, desk, monkeypatch):
    with_login = url.replace("//", f"//{QUOTED}@")
    user, password = LOGIN.split(":")
    if way == "pip variable":
        monkeypatch.setenv("PIP_INDEX_URL", with_login)
    elif way == "pip.conf":
        (desk.folder / "pip.conf").write_text(f"[global]\nindex_url = {with_login}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(desk.folder / "pip.conf"))
    elif way == "uv.toml":
        (desk.folder / "uv.toml").write_text(f'[[index]]\nname="my-co"\nurl="{url}"\ndefault=true')
        monkeypatch.setenv("UV_INDEX_MY_CO_USERNAME", user)
        monkeypatch.setenv("UV_INDEX_MY_CO_PASSWORD", password)
    elif way == "netrc":
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        with open(os.environ["NETRC"], "w") as netrc:
            netrc.write(f"machine 127.0.0.1 login {user} password {password}")
    elif way == "uv auth":
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        login = ["auth", "login", url.removesuffix("/simple"), "-u", user, "--password", password]
        subprocess.run([find_uv_bin(), *login], check=True)
    elif way == "keyring":
        monkeypatch.setenv("PIP_INDEX_URL", url.replace("//", f"//{user}@"))
        monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
        (desk.folder / "keyring").write_text(f"#!/bin/sh\necho '{password}'")
        (desk.folder / "keyring").chmod(0o755)
        monkeypatch.setenv("PATH", f"{desk.folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    "way", ["pip variable", "pip.conf", "uv.toml", "netrc", "uv auth", "keyring"]
)
def test_a_private_index(desk, served, monkeypatch, way):
    with package_index(served, login=LOGIN) as index:
        configure(way, index.url, desk, monkeypatch)
        assert lock_and_fetch(desk) == ["alpha 1.0", "beta 1.0"]
    assert fetched(desk) == ["alpha 1.0", "beta 1.0"], "a warm cache needs no index"


def test_a_password_reaches_no_other_host_and_no_log(desk, served, monkeypatch):
    with (
        package_index(served) as storage,
        package_index(served, login=LOGIN, files_at=storage.root) as index,
    ):
        configure("pip variable", index.url, desk, monkeypatch)
        lock_and_fetch(desk)
        assert {header for _, header in storage.requests} == {None}
        index.login = "me:changed"
        shutil.rmtree(desk.cache.root)
        result = desk.run("build", "app")
    assert result.status == 1
    assert "cannot find every locked wheel" in result.err
    assert not any(secret in result.err for secret in ("h/u@sh", "h%2Fu"))


def test_a_company_certificate(desk, served, monkeypatch):
    authority, *certificate = company_certificate(desk.folder)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with package_index(served, certificate=certificate) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        assert "certificate" in desk.run("lock").err
        monkeypatch.setenv("PIP_CERT", str(authority))
        assert lock_and_fetch(desk) == ["alpha 1.0", "beta 1.0"]


def test_pips_wheelhouse(desk, served, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", "absent served")
    monkeypatch.setenv("PIP_NO_INDEX", "yes")
    assert lock_and_fetch(desk) == ["alpha 1.0", "beta 1.0"]


@pytest.mark.parametrize("states_hashes", [True, False])
@pytest.mark.parametrize("as_index", [True, False])
def test_a_plain_page_of_wheels(desk, served, monkeypatch, as_index, states_hashes):
    with package_index(served) as index:
        index.states_hashes = states_hashes
        pages = {"PIP_FIND_LINKS": f"{index.url}/alpha/ {index.url}/beta/", "PIP_NO_INDEX": "1"}
        for name, value in ({"PIP_INDEX_URL": index.url} if as_index else pages).items():
            monkeypatch.setenv(name, value)
        assert lock_and_fetch(desk) == ["alpha 1.0", "beta 1.0"]


def test_a_download_is_tried_again_and_a_stray_local_wheel_passed_over(desk, served, monkeypatch):
    with package_index(served) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        desk.run("lock")
        monkeypatch.setenv("PIP_FIND_LINKS", str(desk.wheel("beta", files={"b.py": ""}).parent))
        index.failures = 1
        assert fetched(desk) == ["alpha 1.0", "beta 1.0"]
        assert index.failures == 0


def test_an_index_that_serves_other_bytes_is_refused(desk, served, monkeypatch):
    with package_index(served) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        desk.run("lock")
        make_wheel(served, "beta", files={"beta.py": "changed"})
        with pytest.raises(PodbakeError, match=r"(?s)beta-1.0.*expected sha256.*actual +sha256"):
            fetched(desk)


def test_cpu_torch_comes_from_its_own_index_though_another_has_newer(desk, served, monkeypatch):
    make_wheel(served, "torch", "3.0", requires=["nvidia-cublas"])
    declare(desk, '["torch", "beta"]', 'torch = "cpu"')
    with package_index(served) as index, package_index(CASES / "wheels/torch_cpu") as mirror:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("PODBAKE_TORCH_INDEX", mirror.url)
        assert lock_and_fetch(desk) == ["beta 1.0", "torch 2.99.0+cpu"]


def test_an_unreachable_torch_index_says_what_to_set(desk, monkeypatch):
    declare(desk, '["torch"]', 'torch = "cpu"')
    monkeypatch.setenv("PODBAKE_TORCH_INDEX", f"http://127.0.0.1:{free_port()}")
    with_a_mirror = desk.run("lock")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for result in (with_a_mirror, desk.run("lock")):
        assert result.status
        assert "out of reach" in result.err
        assert "PIP_FIND_LINKS" in result.err


def test_an_index_in_single_brackets_is_named(desk):
    (desk.folder / "pyproject.toml").write_text('[tool.uv.index]\nurl = "https://host.invalid/"')
    with pytest.raises(InputError, match="not a list of tables"):
        user_sources([desk.folder])
