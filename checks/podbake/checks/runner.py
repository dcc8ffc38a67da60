"""Running code in containers of an image: in the sandbox, or else through Docker."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from podbake.checks._tripwires import tripwires
from podbake.checks.files import Files
from podbake.checks.installed import InstalledVenv
from podbake.checks.report import CannotRun, Finding
from podbake.checks.scan import rules_digest
from podbake.checks.scan.folding import folder_hash
from podbake.core.cache import Cache, key_of
from podbake.core.errors import PodbakeError
from podbake.core.manifest import DATA_PATH, LOCKS_PATH, MANIFEST_PATH, RUNTIME_PATH, VENVS_PATH
from podbake.core.platform import usable_cores
from podbake.core.progress import Progress
from podbake.images import sandbox
from podbake.images.image import Image
from podbake.images.launch import Mount, Outcome, Running
from podbake.images.rootfs import held_rootfs
from podbake.resolver.profile import Profile

if TYPE_CHECKING:
    from docker import DockerClient

TIMEOUT = 600.0
_AT_ONCE = 4  # each may import torch
_LINES_SHOWN = 6
# Looking for garbage, above all at the exit, takes a third of a process that loads torch. This runs
# its argument without that. It binds no name, so that a probe which forgets an import still fails.
_RUN = """\
__import__("gc").set_threshold(100_000), __import__("atexit").register(__import__("gc").freeze)
__import__("linecache").cache["<probe>"] = 0, None, __import__("sys").argv[1].splitlines(True), ""
exec(compile(__import__("sys").argv.pop(), "<probe>", "exec"))"""
_Start = Callable[
    [Sequence[str], Mapping[str, str], Sequence[Mount]], AbstractContextManager[Running]
]


class Script(NamedTuple):
    venv: str
    title: str
    code: str
    success: int = 0  # the exit status of a pass
    doubt: int | None = None  # the exit status of what is worth a note, but no failure


class _Doubt(str):
    """Like a fault, it is never cached as a pass, so it is told each time."""


class Trial(NamedTuple):
    title: str
    command: Sequence[str]
    judge: Callable[[Running], str | None]  # gives the fault, if there is one
    venv: str | None  # the one that it uses; None if that may be any
    terms: object  # what else decides the result, as JSON
    env: Mapping[str, str] = MappingProxyType({})


class _Subject(Protocol):
    profile: Profile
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
        self._fingerprints: dict[str, str] = {}
        self._root: Path | None = None  # once the sandbox has been chosen

    def failures(self, title: str, scripts: Sequence[Script]) -> list[Finding]:
        """Run each script that has not passed before on the same files."""
        faults = self.faults(title, [*map(self._trial, scripts)])
        return [Finding(str(fault), note=isinstance(fault, _Doubt)) for fault in faults]

    def try_joined(self, title: str, joined: Mapping[Script, Sequence[Script]]) -> None:
        """Each of these does the work of several, which count as passed if it passes."""
        trials = {one: [*map(self._trial, parts)] for one, parts in joined.items()}
        due = [one for one, parts in trials.items() if not any(map(self._has_passed, parts))]
        self.failures(title, due)
        for one, alone in product(due, (True, False)):
            for part in trials[one] if self._recall(self._trial(one), alone) else ():
                self.subject.cache.remember("probe-results", self._key(part, alone), True)

    def _trial(self, script: Script) -> Trial:
        # An image that optimises would drop every `assert` of a probe.
        env = {"PYTHONOPTIMIZE": ""}
        if self.subject.image.settings.environment.get("HOME") == f"{DATA_PATH}/home":
            env["HOME"] = "/tmp"  # the runtime's entrypoint, which makes that folder, does not run
        command = [
            f"{VENVS_PATH}/{script.venv}/bin/python",
            "-c",
            _RUN,
            script.code,
        ]
        judge = partial(_ends_well, script)
        return Trial(script.venv, command, judge, script.venv, script.success, env)

    def _has_passed(self, trial: Trial) -> bool:
        return self._recall(trial, alone=True) or self._recall(trial, alone=False)

    def _recall(self, trial: Trial, alone: bool) -> bool:
        return bool(self.subject.cache.recall("probe-results", self._key(trial, alone)))

    def faults(self, title: str, trials: Sequence[Trial]) -> list[str]:
        """Run each trial that has not passed before on the same files."""
        cache = self.subject.cache
        due = [each for each in trials if not self._has_passed(each)]
        if not due:
            return []
        start = self._start

        def run(trial: Trial) -> str | None:
            with tripwires(self._root, self._neighbours(trial)) as wires:
                try:
                    with start(trial.command, trial.env, wires.mounts) as container:
                        fault = trial.judge(container)
                except PodbakeError as error:
                    raise CannotRun(error.message, error.hint or sandbox.HINT) from error
                if not fault:
                    cache.remember("probe-results", self._key(trial, wires.untouched), True)
            return fault

        with (
            self.subject.progress.step(f"{title} ({', '.join(sorted({t.title for t in due}))})"),
            ThreadPoolExecutor(min(_AT_ONCE, usable_cores())) as pool,
        ):
            return [fault for fault in pool.map(run, due) if fault]

    @property
    def has_sandbox(self) -> bool:
        return not sandbox.why_unavailable()

    @cached_property
    def real_owners(self) -> bool:
        """False where the sandbox must do with one id, so that every file is the user's."""
        return sandbox.has_owners() or self._docker is not None

    def _neighbours(self, trial: Trial) -> list[str]:
        """The other venvs that the image's settings name only for their programs, on PATH."""
        settings = self.subject.image.settings
        on_path = settings.environment.get("PATH", "").split(":")
        others = (venv.path for name, venv in self.subject.venvs.items() if name != trial.venv)
        named = str((settings.env, settings.workdir, settings.volumes))
        return [path for path in others if named.count(path) == on_path.count(f"{path}/bin") > 0]

    def _key(self, trial: Trial, alone: bool) -> str:
        """A trial that ran `alone` started no neighbour's Python, and saw only their programs."""
        subject, settings = self.subject, self.subject.image.settings
        asked = (trial.command, dict(trial.env), trial.terms, self._empty_folders)
        config = (settings.env, settings.user, settings.workdir, settings.volumes)
        if trial.venv is None or "/opt/podbake" in str([trial.command[1:], trial.terms]):
            seen = [subject.image.digest]
        else:
            own, idle = subject.venv(trial.venv).path, self._neighbours(trial) * alone
            paths = (venv.path for venv in subject.venvs.values())
            used = [path for path in paths if path == own or path in str(config)]
            parts = ["/", *(f"{path}/bin" if path in idle else path for path in used)]
            parts += [RUNTIME_PATH] * (f"{VENVS_PATH}/main" in parts)
            seen = [*map(self._fingerprint, parts)]
        return key_of(rules_digest(), self.real_owners, asked, config, seen)

    def _fingerprint(self, top: str) -> str:
        """Of all under a folder. "/" leaves out what changes with each pin, and the runtime."""
        if top not in self._fingerprints:
            files, venvs = self.subject.files, self.subject.venvs.values()
            apart = {RUNTIME_PATH, LOCKS_PATH, *(venv.path for venv in venvs)}
            nodes, folders, hashes = files.tree.nodes, [top], {MANIFEST_PATH: ""}
            listings = []
            for folder in folders:
                listings.append(paths := files.tree.children(folder))
                folders += (p for p in paths if nodes[p].entry.kind == "folder" and p not in apart)
            for folder, paths in zip(reversed(folders), reversed(listings), strict=True):
                entries = (nodes[path].entry._replace(path=path) for path in paths)
                hashes[folder] = folder_hash(
                    (each, hashes.get(each.path, each.link or files.hash(nodes[each.path])))
                    for each in entries
                )
            self._fingerprints[top] = hashes[top]
        return self._fingerprints[top]

    @cached_property
    def _empty_folders(self) -> list[str]:
        """Format 1 cannot declare the volume that `podbake run` and a pod give it."""
        lacking = self.subject.profile.format == 1 and not self.subject.files.tree.find(DATA_PATH)
        return [DATA_PATH] * lacking

    @cached_property
    def _docker(self) -> "DockerClient | None":
        from podbake.images import daemon

        return daemon.connect()

    @cached_property
    def _start(self) -> _Start:
        subject = self.subject
        image, folders = subject.image, self._empty_folders
        reason = sandbox.why_unavailable() or sandbox.why_foreign(image.architecture)
        if not (user := subject.files.accounts.identity(image.settings.user)):
            raise CannotRun(f"the image has no user {image.settings.user}", "See `starts`.")
        if (reason or not sandbox.has_owners()) and (client := self._docker):
            from podbake.images import container

            try:
                tag = subject.enter_context(container.lent(client, image, subject.progress))
                container.require_processor(client, tag, image.architecture)
            except PodbakeError as error:
                raise CannotRun(error.message, error.hint or sandbox.HINT) from error
            return lambda command, env, _: container.running(client, tag, folders, command, env)
        if reason:
            raise CannotRun(f"{reason}, and no Docker engine answers", sandbox.HINT)
        held = held_rootfs(
            image.layers, subject.cache, subject.progress, subject.files.tree, mounted=True
        )
        self._root = root = subject.enter_context(held)
        return partial(sandbox.running, image, root, user, folders)


def _ends_well(script: Script, container: Running) -> str | None:
    if (status := container.wait(TIMEOUT)) == script.success:
        return None
    if status is not None and status == script.doubt:
        return _Doubt("\n  ".join([f"{script.venv}:", *last_lines(container.output())]))
    return f"{script.venv}: {script.title} {describe(Outcome(status, container.output()), TIMEOUT)}"


def last_lines(output: str) -> list[str]:
    return [line[:300] for line in output.splitlines() if line.strip(" ^~")][-_LINES_SHOWN:]


def describe(outcome: Outcome, timeout: float = 0) -> str:
    ending = f"exited with status {outcome.status}"
    if outcome.status is None:
        ending = f"did not finish in {timeout:.0f} s"
    return "\n  ".join([ending, *last_lines(outcome.output)])
