"""The files are what the manifest and each RECORD say, and the base is left as it was."""

import re
from collections import Counter
from collections.abc import Iterator

from podbake.checks.files import Files
from podbake.checks.installed import InstalledVenv, Package
from podbake.checks.report import Finding, Verdict
from podbake.checks.rules.pins import same_version
from podbake.checks.rules.system import step_faults
from podbake.checks.subject import Subject
from podbake.core.manifest import VENVS_PATH, VenvRecord
from podbake.core.text import counted, glob_pattern
from podbake.images.contents import Entry

# What makes a folder a venv, and what reaches the runtime. No wheel lists these.
_SKELETON = re.compile(r"/(pyvenv\.cfg|lib64|bin/activate|bin/python[\d.]*)")
_RUNTIME_HOOKS = re.compile(r"/(bin/podbake|lib/python[\d.]+/site-packages/podbake\.pth)")
_BYTECODE = re.compile(r"(.*)/__pycache__/([^/]+)\.cpython-\d+(?:\.opt-\d)?\.pyc")


def check(subject: Subject) -> Verdict:
    files, manifest = subject.files, subject.manifest
    findings = [*_layer_faults(subject), *step_faults(subject)]
    paths = {venv.path for venv in subject.venvs.values()}
    for path in files.tree.children(VENVS_PATH):
        if path not in paths:
            findings.append(Finding(f"{path} is no baked venv of the manifest", path))
    for name, venv in subject.venvs.items():
        findings += _package_faults(name, venv, manifest.venvs[name])
        findings += _unlisted(files, venv, manifest.runtime and name == "main")
        for package in venv.packages:
            findings += _record_faults(files, venv, package)
    listed = sum(venv.listed_files for venv in subject.venvs.values())
    return Verdict(
        f"{counted(listed, 'file')} against RECORDs, {counted(len(files.layers), 'layer')}",
        findings,
        "Build the image again. Copy your own files outside the venvs and the base's links, and "
        "waive what a step is meant to change.",
    )


def _describe(entry: Entry) -> str:
    if entry.kind == "symlink":
        return f"a link to {entry.link}"
    owner = " owned by {}:{}".format(*entry.owner) if any(entry.owner) else ""
    return f"a folder of mode {entry.mode:o}{owner}" if entry.kind == "folder" else "a file"


def _layer_faults(subject: Subject) -> Iterator[Finding]:
    files, origins = subject.files, subject.origins
    base = (layer for layer, origin in zip(files.layers, origins, strict=True) if origin == "base")
    # By identity: only the base's own entries are protected.
    of_base = {id(entry) for layer in base for entry in layer.entries}
    given_away = glob_pattern([*subject.profile.writable, *subject.profile.volumes])
    for number, origin in enumerate(origins):
        if origin == "base":
            continue
        layer = f"layer {number + 1}"
        # A command changes the base on purpose, and so does `writable`.
        for path, old, new in () if origin in ("step", "added") else files.replaced[number]:
            if old.kind == new.kind == "folder" and given_away.match(path):
                continue
            if id(old) in of_base and old.kind != "file" and _describe(old) != _describe(new):
                change = f"is {_describe(old)} in the base, and {layer} makes it {_describe(new)}"
                yield Finding(f"{path} {change}", path)
        for path, count in Counter(entry.path for entry in files.layers[number].entries).items():
            if count > 1:
                yield Finding(f"{path} stands twice in {layer}, which Docker refuses", path)


def _package_faults(name: str, venv: InstalledVenv, record: VenvRecord) -> Iterator[Finding]:
    expected = {wheel.name: wheel.version for wheel in record.wheels}
    for package in venv.packages:
        version = expected.pop(package.name, None)
        if version is None or not same_version(version, package.version):
            says = f"says {version}" if version else "does not list it"
            message = f"{name} holds {package.name} {package.version}, and the manifest {says}"
            yield Finding(message, package.info)
    for missing, version in expected.items():
        yield Finding(f"{name} lacks {missing} {version}, which the manifest lists", venv.path)


def _unlisted(files: Files, venv: InstalledVenv, has_runtime: bool) -> Iterator[Finding]:
    for needed in (f"{venv.path}/bin/python", f"{venv.path}/pyvenv.cfg"):
        if not files.tree.find(needed):
            yield Finding(f"{needed} is missing, or leads nowhere", needed)
    for path in files.tree.below(venv.path):
        entry = files.tree.nodes[path].entry
        readable = 0o005 if entry.kind == "folder" else 0o004
        if entry.mode & readable != readable:
            yield Finding(f"{path} has mode {entry.mode:o}: not every user can read it", path)
        if entry.kind != "folder" and path not in venv.owners:
            if entry.kind == "folded":  # its RECORD is gone
                files.require_whole()
            inner = path.removeprefix(venv.path)
            compiled = _BYTECODE.fullmatch(path)  # as a step or a Dockerfile's RUN leaves
            if not (
                _SKELETON.fullmatch(inner)
                or (has_runtime and _RUNTIME_HOOKS.fullmatch(inner))
                or (compiled and f"{compiled[1]}/{compiled[2]}.py" in venv.owners)
            ):
                yield Finding(f"{path} is in no package's RECORD", path)


def _record_faults(files: Files, venv: InstalledVenv, package: Package) -> Iterator[Finding]:
    if package.record is None:
        yield Finding(f"{package.info} has no readable RECORD", package.info)
        return
    for path, expected in package.record.items():
        node = files.tree.find(path)
        if node is None:
            yield Finding(f"{path} is missing; {package.name} lists it", path)
        elif not expected:
            if not path.endswith((".pyc", ".dist-info/RECORD")):
                yield Finding(f"{path} has no hash in the RECORD of {package.name}", path)
        elif expected != (actual := f"sha256={files.hash(node)}"):
            # Where another owner's content won, the fault is the ownership check's.
            listed = {(owner.record or {})[path] for owner in venv.owners[path]}
            if actual not in listed:
                yield Finding(f"{path} differs from the RECORD of {package.name}", path)
