"""A profile's step: a command over the image so far, whose changes become a layer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from podbake.core.cache import Cache, Record, key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import StepRecord
from podbake.core.progress import Progress
from podbake.images.accounts import DEFAULT_USER, Accounts, writable_by
from podbake.images.environment import environment_of
from podbake.images.image import Layer
from podbake.images.writer import LAYER_FORMAT, MTIME
from podbake.resolver.profile import Profile, Step

# What most often makes two runs differ. The profile's own `env` wins.
_STEADY = {
    "SOURCE_DATE_EPOCH": str(MTIME),
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "DEBIAN_FRONTEND": "noninteractive",
}
_OFFLINE_SIGNS = ("resolv", "Network is unreachable", "EAI_AGAIN", "ENOTFOUND", "dns error")


def title_of(step: Step) -> str:
    first, more, _ = step.title.partition("\n")
    return first[:70] + " ..." * bool(more or first[70:])


def described(step: Step, record: Record) -> StepRecord:
    return StepRecord(
        layer=record["digest"],
        diff_id=record["diff_id"],
        command=step.title,
        before_venvs=step.before_venvs,
    )


def step_record(
    step: Step,
    stage: Profile,
    inherited: Mapping[str, str],
    below: Sequence[Layer],
    cache: Cache,
    progress: Progress,
) -> Record:
    """Cached by all that the step can see, but for its secrets' values and the network."""
    environment = environment_of(stage, inherited, venvs=not step.before_venvs)
    if "HOME" not in stage.env:
        environment.pop("HOME", None)
    environment = {**_STEADY, **step.args, **environment}
    step = replace(step, workdir=step.workdir or (not step.before_venvs and stage.workdir) or "/")
    diff_ids = [layer.diff_id for layer in below]
    key = key_of(LAYER_FORMAT, repr(step), environment, stage.user, stage.writable, diff_ids)
    return cache.recall_or_build(
        "steps", key, lambda: _run(step, stage, environment, below, cache, progress)
    )


def _secrets(step: Step, where: str) -> dict[str, str]:
    if unset := [name for name in step.secrets if name not in os.environ]:
        raise InputError(f"{where} needs the secret {unset[0]}", f"Export {unset[0]}, then build.")
    return {name: os.environ[name] for name in step.secrets}


def _hidden(text: str, secrets: Mapping[str, str]) -> str:
    pieces = {line for value in secrets.values() for line in value.splitlines() if line.strip()}
    for piece in sorted(pieces, key=len, reverse=True):
        text = text.replace(piece, "***")
    return text


def _run(
    step: Step,
    stage: Profile,
    environment: Mapping[str, str],
    below: Sequence[Layer],
    cache: Cache,
    progress: Progress,
) -> Record:
    from podbake.images import sandbox
    from podbake.images.changes import Changes
    from podbake.images.rootfs import held_rootfs, tree_of

    where = f"{stage.path}: the step `{title_of(step)}`"
    secrets = _secrets(step, where)
    sandbox.require("run a step", owners=True)
    tree = tree_of(below, cache, progress)
    with (
        held_rootfs(below, cache, progress, tree) as root,
        cache.scratch() as kept,
        sandbox.own_hosts() as hosts,
        progress.step(f"Running {title_of(step)}"),
    ):
        accounts = Accounts.of_root(root)
        if not (user := accounts.identity(step.user)):
            raise InputError(
                f"{where}: the image has no user {step.user} by then",
                "Give a number: the profile's `user` is made after the steps with before-venvs.",
            )
        variables = {"HOME": user.home, **environment, **secrets}
        workdir, mounts = str(step.workdir), [] if step.network else [hosts]
        job = sandbox.Job(
            step.command, variables, user, workdir, mounts, step.network, stage.architecture
        )
        outcome = sandbox.run(root, job, kept)
        if outcome.status:
            said = replace(outcome, output=_hidden(outcome.output, secrets)).last_lines(25)
            offline = not step.network and any(sign in said for sign in _OFFLINE_SIGNS)
            raise PodbakeError(
                f"{stage.path}: a step exited with status {outcome.status}\n$ {step.title}\n{said}",
                "A step is offline unless it has network = true."
                if offline
                else "Correct the step.",
            )
        changes = Changes(kept, root, tree)
        for name, path in changes.leaks(secrets):
            raise InputError(
                f"{where} wrote the secret {name} into {_hidden(path, secrets)}",
                "Remove that file in the same step. Nothing of it has been kept.",
            )
        owner = accounts.identity(stage.user or DEFAULT_USER)
        return changes.store(cache, writable_by(owner, stage.writable, tree) if owner else None)
