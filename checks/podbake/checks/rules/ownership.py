"""No two wheels put different content at one path."""

from podbake.checks.report import Finding, Verdict
from podbake.checks.subject import Subject
from podbake.core.text import counted


def check(subject: Subject) -> Verdict:
    findings = []
    for venv in subject.venvs.values():
        for path, owners in venv.owners.items():
            if len(owners) > 1 and len({(owner.record or {})[path] for owner in owners}) > 1:
                names = " and ".join(owner.name for owner in owners)
                findings.append(Finding(f"{path} belongs to {names}, with other content", path))
    packages = sum(len(venv.packages) for venv in subject.venvs.values())
    return Verdict(
        f"the paths of {counted(packages, 'package')}",
        findings,
        "Leave one of the packages out with `exclude`, or the path with `prune`.",
    )
