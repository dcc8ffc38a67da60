"""Running Python in an image's venvs: in bubblewrap, or else through Docker."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from podbake.checks.report import Finding
from podbake.checks.subject import CannotRun, Subject
from podbake.core.cache import key_of
from podbake.core.manifest import DATA_PATH, LOCKS_PATH, MANIFEST_PATH, RUNTIME_PATH, VENVS_PATH
from podbake.core.version import __version__
from podbake.images import sandbox
from podbake.images.rootfs import held_rootfs
from podbake.images.sandbox import Outcome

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


class Runner:
    def __init__(self, subject: Subject) -> None:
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
            ThreadPoolExecutor(min(_AT_ONCE, os.cpu_count() or 1)) as pool,
        ):
            return [finding for finding in pool.map(run, due) if finding]

    def _key(self, script: Script) -> str:
        settings = self.subject.image.config.get("config") or {}
        parts = ("", self.subject.venv(script.venv).path, RUNTIME_PATH * (script.venv == "main"))
        seen = [self._fingerprints.get(part) for part in parts]
        return key_of(__version__, _ENV, script, seen, settings.get("Env"), settings.get("User"))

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
        from podbake.images import daemon

        if not (client := daemon.connect()):
            raise CannotRun(f"{reason}, and no Docker engine answers", sandbox.HINT)
        return partial(_in_docker, client, subject.enter_context(_lent_to_docker(client, subject)))


def _describe(outcome: Outcome) -> str:
    ending = f"exited with status {outcome.status}"
    if outcome.status is None:
        ending = f"did not finish in {TIMEOUT:.0f} s"
    lines = [line[:300] for line in outcome.output.splitlines() if line.strip(" ^~")]
    return "\n  ".join([ending, *lines[-_LINES_SHOWN:]])


@contextmanager
def _lent_to_docker(client: Any, subject: Subject) -> Iterator[str]:
    """An unchecked image stays in Docker only while its probes run, and never under its name."""
    from docker.errors import DockerException

    from podbake.images import daemon

    tag = f"podbake-check:{os.urandom(8).hex()}"
    daemon.load(subject.image, tag, subject.progress)
    try:
        yield tag
    finally:
        with suppress(DockerException, OSError):
            client.images.remove(tag)


def _in_docker(client: Any, tag: str, command: list[str]) -> Outcome:
    from docker.errors import DockerException

    try:
        container = client.containers.create(
            tag,
            command[1:],
            entrypoint=command[:1],
            environment=_ENV,
            working_dir="/",
            network_mode="none",
            read_only=True,
            cap_drop=["ALL"],
            tmpfs=dict.fromkeys(("/tmp", DATA_PATH), "exec,mode=1777"),
        )
        try:
            container.start()
            status = None
            with suppress(OSError):  # how the SDK reports that the time is up
                status = container.wait(timeout=TIMEOUT)["StatusCode"]
            return Outcome(status, container.logs(tail=50).decode(errors="replace"))
        finally:
            container.remove(force=True, v=True)
    except (DockerException, OSError) as error:
        raise CannotRun(f"Docker could not run the image: {error}", sandbox.HINT) from error
