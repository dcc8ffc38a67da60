"""The base is as its lock says, and no step has changed what is locked."""

import re
from collections.abc import Iterator
from posixpath import dirname

from podbake.checks.report import Finding
from podbake.checks.subject import Subject
from podbake.core.errors import PodbakeError
from podbake.core.manifest import VENVS_PATH
from podbake.images.base.locking import require_current_base, stored_locks
from podbake.images.base.plan import is_shipped_debian
from podbake.images.tree import Node, Tree

# Settings, state, manuals, and what dpkg's triggers make again when a step installs a package.
_MEANT_TO_CHANGE = re.compile(
    r"/(etc|var|home|root|run|srv|tmp|usr/share/(doc|man|info|mime))(/.*)?"
    r"|.*(\.cache|\.pyc|/__pycache__|/gschemas\.compiled|/\.uuid)"
)


def base_faults(subject: Subject) -> Iterator[str]:
    """For the pins check: the image holds each pin of base.lock, and nothing beside them."""
    manifest, profile = subject.manifest, subject.profile
    try:
        for stage in profile.chain:
            require_current_base(stage, subject.cache)
    except PodbakeError as error:
        yield f"{error.message}. {error.hint}"
        return
    locks = stored_locks(profile, subject.cache)
    if locks[0].digest and not manifest.base.source.endswith(f"@{locks[0].digest}"):
        yield f"the image stands on {manifest.base.source}, and the lock has {locks[0].digest}"
    sets = [pair for lock in locks for pair in lock.sets.items()]
    debian = {
        n: pin for name, each in sets if is_shipped_debian(name) for n, pin in each.pins.items()
    }
    for name, pin in debian.items():
        if (held := manifest.base.packages.get(name)) != pin.version:
            yield f"the image has {f'{name} {held}' if held else f'no {name}'}, and the lock {pin}"
    # A pulled base and a step bring packages that no lock lists.
    if debian and profile.base.debian and not manifest.steps:
        for name in sorted(manifest.base.packages.keys() - debian.keys()):
            yield f"the image has {name} {manifest.base.packages[name]}, which the lock lacks"
    for name, each in sets:
        if name.startswith("python-"):
            python = name.removeprefix("python-")
            hashes = {record.sha256 for record in manifest.pythons.get(python, ())}
            if hashes != {pin.sha256 for pin in each.pins.values()}:
                yield f"the image's Python {python} is not the one that is locked"


def step_faults(subject: Subject) -> Iterator[Finding]:
    """For the contents check: a file of the base, or a wheel's RECORD, that a step changed."""
    files, commands = subject.files, {step.diff_id: step.command for step in subject.manifest.steps}
    if not commands:
        return
    locked = Tree()
    for layer, origin in zip(files.layers, subject.origins, strict=True):
        locked.add_layer(layer.digest, layer.entries if origin in ("base", "wheels") else ())

    def content(node: Node) -> tuple[str, str, str]:
        return node.entry.kind, node.entry.link, files.hash(node)

    for path, old in locked.nodes.items():
        new = files.tree.nodes.get(path)
        position = new.layer if new else files.tree.removed_by.get(path, -1)
        if position < 0 or subject.origins[position] != "step" or _may_change(path):
            continue
        # A deleted folder stands for all that it held.
        if content(new) != content(old) if new else (dirname(path) in files.tree.nodes):
            command = commands[subject.image.layers[position].diff_id].partition("\n")[0]
            verb = "changed" if new else "deleted"
            yield Finding(f"{path} is locked, and the step `{command}` {verb} it", path)


def _may_change(path: str) -> bool:
    # A venv's other files are held to their RECORD, so only that must stay.
    if path.startswith(f"{VENVS_PATH}/"):
        return not path.endswith(".dist-info/RECORD")
    return bool(_MEANT_TO_CHANGE.fullmatch(path))
