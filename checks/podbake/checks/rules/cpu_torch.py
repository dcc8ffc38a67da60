"""A venv with torch = "cpu" has a CPU build of torch's family, and no CUDA."""

import re
from collections.abc import Iterator

from podbake.checks.files import Files
from podbake.checks.report import Finding, Verdict
from podbake.checks.rules.running import ask_torch
from podbake.checks.runner import Script
from podbake.checks.subject import Subject
from podbake.core.torch import TORCH_FAMILY, gpu_settings, states_build
from podbake.images.explain.chains import chain_to
from podbake.resolver.torch import CPU_HINT, is_cuda_package

_CUDA_LIBRARY = re.compile(r"lib(cudart|c10_cuda|torch_cuda)\b")
_ASSERTIONS = """\
import importlib.util, torch
assert torch.version.cuda is None, f"torch.version.cuda is {torch.version.cuda!r}"
if importlib.util.find_spec("torchvision"):
    import torchvision.version
    cuda = getattr(torchvision.version, "cuda", None)
    assert cuda is None, f"torchvision.version.cuda is {cuda!r}"
"""


def check(subject: Subject) -> Verdict:
    names = [venv.name for venv in subject.baked if venv.torch == "cpu"]
    if not names:
        return Verdict('no baked venv has torch = "cpu"')
    findings = [Finding(f"{name}: {fault}") for name in names for fault in _faults(subject, name)]
    how = "read from the files, and not run"
    with_torch = [name for name in names if "torch" in _held(subject, name)]
    if subject.runs_code and with_torch and not findings:
        scripts = [Script(name, "the CPU assertion", _ASSERTIONS) for name in with_torch]
        findings = ask_torch(subject, scripts)
        how = "read from the files, and run"
    unrun = bool(with_torch) and not subject.runs_code
    venvs = [name if name in with_torch else f"{name} (which has no torch)" for name in names]
    return Verdict(f"{', '.join(venvs)}: {how}", findings, CPU_HINT, unrun)


def _held(subject: Subject, name: str) -> set[str]:
    return {package.name for package in subject.venv(name).packages}


def _faults(subject: Subject, name: str) -> Iterator[str]:
    held, site, files = _held(subject, name), subject.venv(name).site_packages, subject.files
    for package in sorted(filter(is_cuda_package, held)):
        chain = chain_to(subject.manifest.venvs[name].wheels, package)
        yield f"{package} is a CUDA runtime package ({' -> '.join(chain)})"
    for package in (each for each in TORCH_FAMILY if each in held):
        source = files.text(f"{site}/{package}/version.py") or ""
        if package == "torch" and not states_build(source):
            yield "torch/version.py does not say whether it is a CUDA build"
        for setting in gpu_settings(source):
            yield f"{package} is a GPU build: {package}/version.py has {setting}"
        # Real torchvision works its version out at import; what it links to tells the truth.
        if linked := [*filter(_CUDA_LIBRARY.match, linked_libraries(files, f"{site}/{package}"))]:
            yield f"{package} is a CUDA build: it needs {', '.join(sorted(linked))}"


def linked_libraries(files: Files, folder: str) -> set[str]:
    return {
        library
        for _, node in files.below(folder)
        if (elf := files.layers[node.layer].elves.get(node.number))
        for library in elf.needed
    }
