"""Packages that only a test needs, such as an older version of an engine, kept apart from ours."""

import fcntl
import os
import shutil
import subprocess
import sys

from podbake.resolver.sources import user_sources
from podbake.resolver.uvtool import index_options, run_uv
from tests.support import KEPT


def install(python, packages, *options):
    """Without their dependencies, from the index that this host's pip or uv is set to."""
    sources = user_sources()
    command = ["pip", "install", "--python", python, "--no-deps", *options]
    run_uv([*command, *index_options(sources), *packages], sources)


def run_with(folder, requirements, code, stdin=""):
    """Run `code` with only those packages and their dependencies, installed in `folder`."""
    sources, target = user_sources(), folder / "packages"
    command = ["pip", "install", "--python", sys.executable, "--target", target]
    run_uv([*command, *index_options(sources), *requirements], sources)
    options = {"env": os.environ | {"PYTHONPATH": str(target)}, "cwd": folder, "input": stdin}
    python = [sys.executable, "-S", "-c", code]
    return subprocess.run(python, capture_output=True, encoding="utf-8", **options)


def overlay(name, under, packages, finish=lambda folder, site_packages: None):
    """A folder, kept between runs, whose venv/ holds `packages` in front of those of `under`."""
    folder = KEPT / name
    KEPT.mkdir(parents=True, exist_ok=True)
    with open(KEPT / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        whole, venv = folder / "whole", folder / "venv"
        if not (whole.exists() and whole.read_text() == repr(packages)):
            shutil.rmtree(folder, ignore_errors=True)
            create = [sys.executable, "-m", "uv", "--quiet", "venv", "--no-project", "--python"]
            subprocess.run([*create, under / "bin/python", venv], check=True)
            install(venv, packages)
            [own], [shared] = (each.glob("lib/*/site-packages") for each in (venv, under))
            (own / "shared.pth").write_text(f"import site; site.addsitedir({str(shared)!r})\n")
            for library in under.glob("lib/*.so*"):  # a torchvision may bring its own
                (venv / "lib" / library.name).symlink_to(library)
            finish(folder, own)
            whole.write_text(repr(packages))
    return folder
