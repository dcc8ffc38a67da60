"""A container of the image starts, turns healthy and stops."""

import posixpath
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from podbake.checks.programs import Programs
from podbake.checks.remedies import is_waived
from podbake.checks.report import CONFIG_PATH, Finding, Verdict
from podbake.checks.subject import Subject
from podbake.core.manifest import BOOT_COMMAND, DATA_PATH
from podbake.core.text import glob_pattern

if TYPE_CHECKING:
    from podbake.checks.runner import Trial

# What a waiver names to leave a run out. No path of a finding from the files lies under it.
RUN_PATH = "/@run"
# What an engine, a volume or the running program fills.
_FILLED_LATER = ["/dev", "/proc", "/sys", "/run", "/var/run", "/tmp", "/mnt", DATA_PATH]
_FILLED_LATER += ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/usr/local/nvidia"]
_HINT = "Try it with `podbake run PROFILE`. Waive a run that needs a database or a GPU."


def check(subject: Subject) -> Verdict:
    findings = [*_config_faults(subject), *_dangling_links(subject)]
    waived = partial(is_waived, "starts", waivers=subject.profile.waivers)
    sound = all(finding.note or waived(finding) for finding in findings)
    summary, unrun = "its command, user, working folder and links", False
    for name, trial in _trials(subject):
        left_out = Finding(f"{trial.title} was not run", f"{RUN_PATH}/{name}")
        if waived(left_out):
            findings.append(left_out)
        elif not subject.runs_code:
            unrun = True
        elif sound:
            summary += f"; {trial.title}"
            # Format 1 let an image with a command of its own ship a part of the runtime.
            spare = name == "runtime" and subject.profile.format == 1 and not _serves(subject)
            faults = subject.runner.faults("Starting the image", [trial])
            findings += [Finding(fault, left_out.path, note=spare) for fault in faults]
    return Verdict(summary, findings, _HINT, unrun)


def _serves(subject: Subject) -> bool:
    return subject.image.settings.command(()) == [*BOOT_COMMAND]


def _health_command(subject: Subject) -> list[str]:
    kind, *words = subject.image.settings.healthcheck.get("Test") or ["NONE"]
    return {"CMD": words, "CMD-SHELL": ["/bin/sh", "-c", *words]}.get(kind, [])


def _trials(subject: Subject) -> "Iterator[tuple[str, Trial]]":
    from podbake.checks import trials

    settings, emulated = subject.image.settings, trials.is_emulated(subject.image)
    if (command := _health_command(subject)) and settings.command(()):
        venv = "main" if _serves(subject) else None  # any other command may use any venv
        yield "healthcheck", trials.healthcheck(settings, command, venv, emulated)
    if subject.manifest.runtime:
        yield "runtime", trials.runtime(_has_tesseract(subject), emulated)


def _has_tesseract(subject: Subject) -> bool:
    tree = subject.files.tree
    versions = tree.children("/usr/share/tesseract-ocr")
    folders = subject.image.architecture.library_folders
    return any(tree.find(f"{each}/tessdata/eng.traineddata") for each in versions) and any(
        "/libtesseract.so" in path for folder in folders for path in tree.children(folder)
    )


def _config_faults(subject: Subject) -> Iterator[Finding]:
    files, settings = subject.files, subject.image.settings
    folder, place = files.tree.find(settings.workdir), f"{CONFIG_PATH}/WorkingDir"
    if folder and folder.entry.kind != "folder":
        yield Finding(f"the working folder {settings.workdir} is a file", place)
    elif not (folder or _later(subject, settings.workdir)):
        # Docker makes an empty one, which a profile of format 1 may count on.
        old = subject.profile.format == 1
        yield Finding(f"the working folder {settings.workdir} is missing", place, note=old)
    if not (user := files.accounts.identity(settings.user)):
        yield Finding(f"the image has no user or group {settings.user}", f"{CONFIG_PATH}/User")
        return
    commands = {"Entrypoint": settings.entrypoint, "Healthcheck": _health_command(subject)}
    if settings.entrypoint in ((), BOOT_COMMAND):  # the runtime's init runs `cmd` as it is
        commands["Cmd"] = settings.cmd
    programs = Programs(files, settings, user, subject.image.architecture)
    for key, command in commands.items():
        if command and (fault := programs.fault(command[0])):
            yield Finding(f"its {key.lower()} cannot start: {fault}", f"{CONFIG_PATH}/{key}")
    if not settings.command(()):
        yield Finding("it has no entrypoint and no cmd", f"{CONFIG_PATH}/Cmd", note=True)


def _later(subject: Subject, path: str) -> bool:
    return bool(glob_pattern([*_FILLED_LATER, *subject.image.settings.volumes]).match(path))


def _dangling_links(subject: Subject) -> Iterator[Finding]:
    tree, writable = subject.files.tree, glob_pattern(subject.profile.writable)
    copied = {position for position, origin in enumerate(subject.origins) if origin == "files"}
    for path, (entry, layer, _) in tree.nodes.items() if copied else ():
        if layer in copied and entry.kind == "symlink" and not tree.resolve(path):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.link))
            absolute = entry.link.startswith("/")
            if not (_later(subject, target) or (absolute and writable.match(target))):
                # Format 1 cannot declare the volume that such a link may lead into.
                old = absolute and subject.profile.format == 1
                yield Finding(f"{path} is a link to {target}, which is missing", path, note=old)
