"""The builders under comparison, each with a registry and an engine of its own."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Protocol

from uv import find_uv_bin

from benchmarks.build import dockerfiles, estimates
from benchmarks.build.dockerfiles import Venvs
from benchmarks.build.estimates import Moved
from benchmarks.build.measure import Cost, measure
from benchmarks.build.workspace import Workspace, debian_pins, write_pins
from podbake.core.progress import SILENT
from podbake.images.base.locking import archives_of
from podbake.images.base.prepare import settle_base_locks
from podbake.images.contents import read_manifest
from podbake.images.downloads import downloaded
from podbake.images.explain.sbom import sbom
from podbake.images.image import Image
from podbake.resolver.base_lock import BaseLock
from podbake.resolver.loader import load_profile
from tests.support.docker import Engine

_RUNTIME_PARTS = ("cli", "core", "resolver", "runtime")


class Contender(Protocol):
    def build_and_push(self, venvs: Venvs, *, checks: bool = True) -> Cost: ...

    def add_debian_package(self, name: str) -> None: ...

    def estimate(self, image: Image) -> Mapping[str, Moved]: ...


class Docker:
    """The `docker` command, pointed at one engine."""

    def __init__(self, engine: Engine, workspace: Workspace) -> None:
        self._engine = engine
        self._env = {**workspace.env, "DOCKER_HOST": engine.host, "DOCKER_BUILDKIT": "1"}
        self._program = self._client(workspace.folder / "probe")

    def _client(self, context: Path) -> str:
        """The first on PATH that can drive BuildKit: since version 23 that takes a plugin."""
        context.mkdir(exist_ok=True)
        (context / "Dockerfile").write_text("FROM scratch\nLABEL probe=1\n")
        for folder in os.get_exec_path():
            if program := shutil.which("docker", path=folder):
                command = [program, "build", context]
                if not subprocess.run(command, env=self._env, capture_output=True).returncode:
                    return program
        raise SystemExit("No docker on PATH can use BuildKit: install docker.io or docker-buildx.")

    def run(self, *arguments: str | Path) -> Cost:
        return measure([self._program, *arguments], self._env, self._engine.pid)

    def output(self, *arguments: str, stdin: bytes | None = None) -> str:
        command = [self._program, *arguments]
        return subprocess.check_output(command, env=self._env, input=stdin).decode().strip()

    def version(self) -> str:
        return str(json.loads(self.output("version", "--format={{json .Server.Version}}")))


class _WheelPages(SimpleHTTPRequestHandler):
    def log_message(self, *_arguments: object) -> None:
        pass


@contextmanager
def wheel_server(folder: Path) -> Iterator[str]:
    """Wheels come over loopback: in the build context, a new one would void every step."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_WheelPages, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class Podbake:
    def __init__(self, workspace: Workspace, profile: Path, reference: str) -> None:
        self._workspace, self._profile, self._reference = workspace, profile, reference

    def build_and_push(self, venvs: Venvs, *, checks: bool = True) -> Cost:
        write_pins(self._profile, venvs)
        options = ["--push", self._reference, *([] if checks else ["--no-check"])]
        return self._workspace.podbake("build", self._profile, *options)

    def add_debian_package(self, name: str) -> None:
        self._workspace.add_debian_package(self._profile, name)

    def estimate(self, image: Image) -> Mapping[str, Moved]:
        attached = sbom(image, self._workspace.cache)
        return estimates.for_podbake(image, read_manifest(image), len(attached))


class Dockerfile:
    def __init__(
        self,
        style: str,
        workspace: Workspace,
        profile: Path,
        reference: str,
        docker: Docker,
        index: str,
    ) -> None:
        self._workspace, self._reference, self._docker = workspace, reference, docker
        self._profile = load_profile(profile)
        self._runtime = self._profile.runtime
        self._first_steps: list[dockerfiles.Step] = []
        self._recipe_for = partial(getattr(dockerfiles, style), index=index, runtime=self._runtime)
        self._context = workspace.folder / style
        self._context.mkdir()
        self.recipe = dockerfiles.Recipe([], {})
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            tar.add(find_uv_bin(), "uv")
        docker.output("import", "-", "uv", stdin=archive.getvalue())

    def add_debian_package(self, name: str) -> None:
        """The very files that podbake would lock for it."""
        workspace, folder = self._workspace, self._profile.path.parent
        before = debian_pins(folder)
        workspace.add_debian_package(folder, name)
        settle_base_locks(profile := load_profile(folder), workspace.cache, SILENT)
        pins = debian_pins(folder) - before
        with archives_of(profile, BaseLock(), workspace.cache, SILENT) as archives:
            archives.fetch(pins)
        (debs := self._context / name).mkdir()
        for pin in pins:
            shutil.copy(downloaded(pin.sha256, workspace.cache), debs / f"{pin.name}.deb")
        self._first_steps.append(dockerfiles.debian_packages(name))

    def build_and_push(self, venvs: Venvs, *, checks: bool = True) -> Cost:
        self.recipe = self._recipe_for(venvs, tested=self._profile.venvs if checks else {})
        self.recipe.steps[:0] = self._first_steps
        for name, text in {**self.recipe.files, "Dockerfile": self.recipe.dockerfile}.items():
            if not (path := self._context / name).exists() or path.read_text() != text:
                path.write_text(text)
        for part in _RUNTIME_PARTS if self._runtime else ():
            shutil.copytree(
                self._workspace.source / "podbake" / part,
                self._context / "runtime" / "podbake" / part,
                ignore=shutil.ignore_patterns("__pycache__"),
                dirs_exist_ok=True,
            )
        built = self._docker.run("build", "--network=host", "-t", self._reference, self._context)
        return built + self._docker.run("push", self._reference)

    def estimate(self, image: Image) -> Mapping[str, Moved]:
        return estimates.for_dockerfile(image, self.recipe.steps)
