"""A venv with torch = "cu129" or its kin has torch's family built for that CUDA."""

import re
from collections.abc import Iterator

from podbake.checks.report import Finding, Verdict
from podbake.checks.rules.cpu_torch import linked_libraries
from podbake.checks.rules.running import ask_torch
from podbake.checks.runner import Script
from podbake.checks.subject import Subject
from podbake.core.torch import TORCH_FAMILY, cuda_version

_ASSERTIONS = """\
import importlib.util, torch
found = torch.version.cuda
assert str(found).split(".")[:2] == ["{major}", "{minor}"], f"torch.version.cuda is {{found!r}}"
if importlib.util.find_spec("torchvision"):
    import torchvision.version
    found = getattr(torchvision.version, "cuda", None) or 0
    assert found // 10 == {major} * 100 + {minor}, f"torchvision.version.cuda is {{found or None}}"
"""
_HINT = "Lock again with that flavour's index in reach, or change the venv's `torch`."


def check(subject: Subject) -> Verdict:
    flavours = {v.name: v.torch for v in subject.baked if v.torch and v.torch[2:].isdecimal()}
    if not flavours:
        return Verdict('no baked venv has a flavour such as torch = "cu129"')
    findings, scripts, described = [], [], []
    for name, flavour in flavours.items():
        major, minor = divmod(int(flavour[2:]), 10)
        findings += [Finding(f"{name}: {each}") for each in _faults(subject, name, major, minor)]
        if has_torch := any(package.name == "torch" for package in subject.venv(name).packages):
            code = _ASSERTIONS.format(major=major, minor=minor)
            scripts.append(Script(name, f"the assertion of {flavour}", code))
        described.append(f"{name} ({flavour if has_torch else 'which has no torch'})")
    if ran := subject.runs_code and scripts and not findings:
        findings = ask_torch(subject, scripts)
    summary = f"{', '.join(described)}: read from the files, and {'run' if ran else 'not run'}"
    return Verdict(summary, findings, _HINT, bool(scripts) and not subject.runs_code)


def _faults(subject: Subject, name: str, major: int, minor: int) -> Iterator[str]:
    venv, wanted = subject.venv(name), f"CUDA {major}.{minor}"
    for package in (each for each in venv.packages if each.name in TORCH_FAMILY):
        folder = f"{venv.site_packages}/{package.name}"
        stated = cuda_version(subject.files.text(f"{folder}/version.py") or "")
        if stated != (major, minor) and (stated or package.name == "torch"):
            found = "CUDA {}.{}".format(*stated) if stated else "no CUDA"
            yield f"{package.name}/version.py states {found}, not {wanted}"
        tag = re.search(r"\+(cpu|cu\d+|rocm)", package.version)
        if tag and tag[1] != f"cu{major}{minor}":
            yield f"{package.name} {package.version} is not built for {wanted}"
        for library in sorted(linked_libraries(subject.files, folder)):
            runtime = re.match(r"libcudart\b.*\.so\.(\d+)", library)
            if runtime and int(runtime[1]) != major:
                yield f"{package.name} needs {library}, which is not of {wanted}"
