"""The declared imports and probes run in the image."""

from functools import partial

from podbake.checks.report import Verdict
from podbake.checks.runner import Script
from podbake.checks.subject import Subject
from podbake.core.text import counted

# One process for a venv, as its modules share most of what they load.
_IMPORT_ALL = """\
import faulthandler, importlib, os, sys
faulthandler.enable()
assert sys.prefix != sys.base_prefix, "this interpreter does not see its venv"
failures = []
for name in {names!r}:
    try:
        importlib.import_module(name)
    except BaseException as error:
        failures.append(f"import {{name}}: {{type(error).__name__}}: {{error}}".replace("\\n", " "))
sys.stdout.flush()
sys.exit("\\n".join(failures)) if failures else os._exit({success})
"""
# Not 0, which a module that ends the process early would give as well.
_ALL_IMPORTED = 86
_HINT = "Try it with `podbake run PROFILE -- /opt/podbake/venvs/VENV/bin/python`."


def imports(subject: Subject) -> Verdict:
    venvs = subject.baked
    code = partial(_IMPORT_ALL.format, success=_ALL_IMPORTED)
    scripts = [Script(v.name, "importing", code(names=v.imports), _ALL_IMPORTED) for v in venvs]
    modules = sum(len(venv.imports) for venv in venvs)
    return Verdict(
        f"{counted(modules, 'module')} in {counted(len(venvs), 'venv')}",
        subject.runner.failures("Importing", scripts),
        _HINT,
    )


def probes(subject: Subject) -> Verdict:
    declared = [(venv.name, *probe) for venv in subject.baked for probe in venv.probes.items()]
    scripts = [Script(venv, f"probe {name}", code) for venv, name, code in declared]
    return Verdict(
        ", ".join(f"{venv}.{name}" for venv, name, _ in declared) or "the profile declares none",
        subject.runner.failures("Running probes", scripts),
        _HINT,
    )
