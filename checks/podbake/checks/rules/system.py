"""The base is as its lock says, and no step has changed what is locked."""

from collections.abc import Iterator

from podbake.checks.report import Finding
from podbake.checks.subject import Subject
from podbake.core.errors import PodbakeError
from podbake.core.manifest import VENVS_PATH
from podbake.images.base.locking import require_current_base, stored_locks
from podbake.images.base.plan import is_shipped_debian
from podbake.images.contents import base_layers
from podbake.images.tree import Tree

# Settings, state, and what dpkg's triggers make again when a step installs a package.
_MEANT_TO_CHANGE = ("/etc/", "/var/", "/home/", "/root/", "/run/", "/srv/", "/tmp/", "/usr/share/")


def base_faults(subject: Subject) -> Iterator[str]:
    """For the pins check: each pin of base.lock is in the image, in that version."""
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
    for name, each in sets:
        if name.startswith("python-"):
            python = name.removeprefix("python-")
            hashes = {record.sha256 for record in manifest.pythons.get(python, ())}
            if hashes != {pin.sha256 for pin in each.pins.values()}:
                yield f"the image's Python {python} is not the one that is locked"


def step_faults(subject: Subject) -> Iterator[Finding]:
    """For the contents check: a file of the base, or a wheel's RECORD, that a step changed."""
    image, manifest, files = subject.image, subject.manifest, subject.files
    if not (commands := {step.diff_id: step.command for step in manifest.steps}):
        return
    locked = set(base_layers(image, manifest))
    system = Tree()
    numbers = [number for number, layer in enumerate(image.layers) if layer in locked]
    for number in numbers:
        system.add_layer(files.layers[number].digest, files.layers[number].entries)
    by_steps = {
        n: commands[each.diff_id] for n, each in enumerate(image.layers) if each.diff_id in commands
    }
    deleted = {
        entry.path.replace("/.wh.", "/"): command
        for number, command in by_steps.items()
        for entry in files.layers[number].entries
        if "/.wh." in entry.path
    }

    def finding(verb: str, path: str, command: str) -> Finding:
        return Finding(
            f"{path} is locked, and the step `{command.partition(chr(10))[0]}` {verb} it", path
        )

    for path, command in deleted.items():
        if path in system.nodes and path not in files.tree.nodes and not _may_change(path):
            yield finding("deleted", path, command)
    for path, node in files.tree.nodes.items():
        if node.layer not in by_steps or node.entry.kind == "folder":
            continue
        # With its RECORD rewritten too, a package would pass for what its wheel held.
        is_record = path.startswith(f"{VENVS_PATH}/") and path.endswith(".dist-info/RECORD")
        if is_record or (path in system.nodes and not _may_change(path)):
            yield finding("changed", path, by_steps[node.layer])


def _may_change(path: str) -> bool:
    return path.startswith(_MEANT_TO_CHANGE) or path.endswith((".cache", ".pyc", "/__pycache__"))
