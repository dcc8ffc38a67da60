"""Each venv holds the wheels of its lock, and venvs that share a lock are identical.

Only an image's top layer is read, so that a fleet can be compared by reference.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from packaging.version import InvalidVersion, Version

from podbake.checks.report import Finding, Verdict
from podbake.checks.rules.system import base_faults
from podbake.checks.subject import Subject
from podbake.core.errors import PodbakeError
from podbake.core.files import decode_text
from podbake.core.manifest import VenvRecord
from podbake.core.text import counted
from podbake.images.contents import manifest_layer, read_files, read_manifest
from podbake.images.image import Image
from podbake.resolver.fetch import current_digest
from podbake.resolver.freshness import require_current
from podbake.resolver.lock import Lock, describe_changes, parse_lock
from podbake.resolver.profile import Profile, Venv


def check(subject: Subject) -> Verdict:
    held, declared = subject.manifest.venvs, subject.profile.venvs
    problems = [
        f"{name}: in the image, not in the profile" for name in held if name not in declared
    ]
    for name, venv in declared.items():
        try:
            problems += [f"{name}: {each}" for each in _faults(venv, held.get(name), subject)]
        except PodbakeError as error:
            problems.append(f"{name}: {error.message}. {error.hint}".strip())
    problems += [f"base: {each}" for each in base_faults(subject)]
    wheels = sum(len(venv.wheels) for venv in held.values())
    return Verdict(
        f"{counted(wheels, 'wheel')} in {counted(len(held), 'venv')}, against their locks",
        [Finding(problem) for problem in problems],
        f"Build the image again from the current locks: `podbake build {subject.profile.name}`.",
    )


def same_version(one: str, other: str) -> bool:
    try:
        return Version(one) == Version(other)
    except InvalidVersion:
        return one == other


def _faults(venv: Venv, record: VenvRecord | None, subject: Subject) -> Iterator[str]:
    lock = require_current(venv)
    if record is None:
        yield "in the profile, not in the image"
    elif record.baked != venv.bake:
        yield f"the profile has bake = {str(venv.bake).lower()}, and the image the opposite"
    elif record.baked:
        yield from _wheel_faults(lock, record)
        yield from _stale_projects(venv, lock, record, subject)
    else:
        yield from _shipped_lock_faults(lock, record, subject.image)


def _wheel_faults(lock: Lock, record: VenvRecord) -> Iterator[str]:
    for wheel in record.wheels:
        pin = lock.pins.get(wheel.name)
        if pin is None:
            yield f"the image has {wheel.name} {wheel.version}, which the lock lacks"
        elif lock.folder_of(wheel.name):
            continue
        elif not same_version(pin.version, wheel.version):
            yield f"the image has {wheel.name} {wheel.version}, and the lock {pin.version}"
        elif pin.hashes.isdisjoint([wheel.sha256, wheel.source]):
            expected = ", ".join(sorted(pin.hashes)[:2]) + (", ..." if len(pin.hashes) > 2 else "")
            yield f"{pin} has sha256 {wheel.sha256} in the image; the lock allows {expected}"
    for name in sorted(lock.pins.keys() - {wheel.name for wheel in record.wheels}):
        yield f"the lock has {lock.pins[name]}, which the image lacks"


def _stale_projects(venv: Venv, lock: Lock, record: VenvRecord, subject: Subject) -> Iterator[str]:
    for wheel in record.wheels:
        if folder := lock.folder_of(wheel.name):
            now = current_digest(venv, lock, wheel.name, subject.cache, subject.progress)
            if now != (wheel.source or wheel.sha256):
                yield f"the image's {wheel.name} is not what {folder} builds now"


def _shipped_lock_faults(lock: Lock, record: VenvRecord, image: Image) -> Iterator[str]:
    path = record.lock or ""
    content = read_files(manifest_layer(image), {path}).get(path)
    if content is None:
        yield "the image lacks the lock of this unbaked venv"
        return
    shipped = parse_lock(decode_text(content, path), path)
    for change in describe_changes(shipped, lock):
        yield f"the lock has changed since the image's copy: {change}"
    if shipped.pins_digest != record.lock_sha256:
        yield f"{path} is not the lock that the manifest records"


def compare(images: Sequence[tuple[Profile, Image]], same: Collection[str]) -> Verdict:
    groups: dict[tuple[str, str], list[tuple[str, dict[str, str]]]] = defaultdict(list)
    problems = []
    for profile, image in images:
        try:
            manifest = read_manifest(image)
        except PodbakeError as error:
            problems.append(error.message)
            continue
        for name, pins in manifest.pins().items():
            venv = profile.venvs.get(name)
            if name in same or venv:
                lock = str(venv.lock_path) if venv and name not in same else ""
                groups[name, lock].append((image.origin, pins))
    for name in same:
        if len(groups[name, ""]) < 2:
            problems.append(f"--same {name}: fewer than two of these images have such a venv")
    shared = {key: members for key, members in groups.items() if len(members) > 1}
    for (name, _), ((first, expected), *others) in shared.items():
        problems += [
            f"{name}: {package} is {expected.get(package, 'absent')} in {first}, "
            f"and {pins.get(package, 'absent')} in {origin}"
            for origin, pins in others
            for package in sorted({*expected, *pins})
            if expected.get(package) != pins.get(package)
        ]
    return Verdict(
        f"venvs compared across images: {', '.join(name for name, _ in shared) or 'none shared'}",
        [Finding(problem) for problem in problems],
        "Build these images from the same locks and the same wheels.",
    )
