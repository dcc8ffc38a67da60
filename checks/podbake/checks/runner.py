"""Running Python in an image's venvs: in bubblewrap, or else through Docker."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

from podbake.checks.files import Files
from podbake.checks.installed import InstalledVenv
from podbake.checks.report import CannotRun, Finding
from podbake.core.cache import Cache, key_of
from podbake.core.errors import PodbakeError
from podbake.core.manifest import LOCKS_PATH, MANIFEST_PATH, RUNTIME_PATH, VENVS_PATH
from podbake.core.platform import usable_cores
from podbake.core.progress import Progress
from podbake.core.version import __version__
from podbake.images import sandbox
from podbake.images.image import Image
from podbake.images.launch import Outcome
from podbake.images.rootfs import held_rootfs

TIMEOUT = 600.0
_AT_ONCE = 4  # each may import torch
_LINES_SHOWN = 6
# The entrypoint, which would make the home folder, does not run. An image that optimises would
# drop every `assert` of a probe.
_ENV = {"HOME": "/tmp", "PYTHONOPTIMIZE": ""}


class Script(NamedTuple):
    venv: str
    title: str
    code: str
    success: int = 0  # the exit status of a pass


class _Subject(Protocol):
    image: Image
    cache: Cache
    progress: Progress

    @property
    def files(self) -> Files: ...
    @property
    def venvs(self) -> dict[str, InstalledVenv]: ...
    def venv(self, name: str) -> InstalledVenv: ...
    def enter_context(self, manager: AbstractContextManager[Any], /) -> Any: ...


class Runner:
    def __init__(self, subject: _Subject) -> None:
        self.subject = subject

    def failures(self, title: str, scripts: Sequence[Script]) -> list[Finding]:
        """Run each script that has not passed before on the same files."""
        cache = self.subject.cache
        due = [each for each in scripts if not cache.recall("probe-results", self._key(each))]
        if not due:
            return []
        execute = self._execute

        def run(script: Script) -> Finding | None:
            outcome = execute([f"{VENVS_PATH}/{script.venv}/bin/python", "-c", script.code])
            if outcome.status != script.success:
                return Finding(f"{script.venv}: {script.title} {_describe(outcome)}")
            cache.remember("probe-results", self._key(script), True)
            return None

        venvs = ", ".join(sorted({script.venv for script in due}))
        with (
            self.subject.progress.step(f"{title} ({venvs})"),
            ThreadPoolExecutor(min(_AT_ONCE, usable_cores())) as pool,
        ):
            return [finding for finding in pool.map(run, due) if finding]

    def _key(self, script: Script) -> str:
        settings = self.subject.image.settings
        parts = ("", self.subject.venv(script.venv).path, RUNTIME_PATH * (script.venv == "main"))
        seen = [self._fingerprints.get(part) for part in parts]
        return key_of(__version__, _ENV, script, seen, settings.env, settings.user)

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        """A digest for each venv, one for the runtime, and under "" one for all the rest."""
        files = self.subject.files
        apart = {venv.path for venv in self.subject.venvs.values()} | {RUNTIME_PATH}
        digests = {}
        for part in ("", *apart):
            digest = hashlib.sha256()
            pending = [part or "/"]
            while pending:
                for path in files.tree.children(pending.pop()):
                    if path in apart or path in (MANIFEST_PATH, LOCKS_PATH):
                        continue
                    node = files.tree.nodes[path]
                    line = f"{path}\0{node.entry.mode}\0{node.entry.link}\0{files.hash(node)}\0"
                    digest.update(line.encode(errors="surrogateescape"))
                    if node.entry.kind == "folder":
                        pending.append(path)
            digests[part] = digest.hexdigest()
        return digests

    @cached_property
    def _execute(self) -> Callable[[list[str]], Outcome]:
        subject = self.subject
        if not (reason := sandbox.why_unavailable()):
            root = subject.enter_context(
                held_rootfs(
                    subject.image.layers, subject.cache, subject.progress, subject.files.tree
                )
            )
            return partial(sandbox.run_captured, subject.image, root, env=_ENV, timeout=TIMEOUT)
        from podbake.images import container, daemon

        if not (client := daemon.connect()):
            raise CannotRun(f"{reason}, and no Docker engine answers", sandbox.HINT)
        tag = subject.enter_context(container.lent(client, subject.image, subject.progress))

        def in_docker(command: list[str]) -> Outcome:
            try:
                return container.run_captured(client, tag, command, _ENV, TIMEOUT)
            except PodbakeError as error:
                raise CannotRun(error.message, sandbox.HINT) from error

        return in_docker


def _describe(outcome: Outcome) -> str:
    ending = f"exited with status {outcome.status}"
    if outcome.status is None:
        ending = f"did not finish in {TIMEOUT:.0f} s"
    lines = [line[:300] for line in outcome.output.splitlines() if line.strip(" ^~")]
    return "\n  ".join([ending, *lines[-_LINES_SHOWN:]])
