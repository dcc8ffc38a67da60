"""The declared imports and probes run in the image."""

from collections.abc import Sequence

from podbake.checks.report import Finding, Verdict
from podbake.checks.runner import Script
from podbake.checks.subject import Subject
from podbake.core.text import counted
from podbake.resolver.profile import Venv

_IN_A_VENV = """\
import faulthandler, importlib, os, signal, sys
assert sys.prefix != sys.base_prefix, "this interpreter does not see its venv"
"""
# One process for a venv, as its modules share most of what they load.
_IMPORT_ALL = """\
faulthandler.enable()
failures = []
for name in {names!r}:
    try:
        importlib.import_module(name)
    except BaseException as error:
        failures.append(f"import {{name}}: {{type(error).__name__}}: {{error}}".replace("\\n", " "))
if failures:
    sys.exit("\\n".join(failures))
{then}
sys.stdout.flush()
os._exit({success})
"""
# Nobody has said that these import without a GPU or settings, so only a missing module counts.
# After one that crashes, exits or hangs, a new child goes on with the rest.
_IMPORT_OWN = """\
import mmap
names, failures = list({names!r}), []
while names:
    with mmap.mmap(-1, 1 << 22) as report:
        if not (child := os.fork()):
            me = os.getpid()
            for name in names:
                signal.alarm(60)
                try:
                    importlib.import_module(name)
                except ImportError as error:
                    missing = error if isinstance(error, ModuleNotFoundError) else error.__cause__
                    if isinstance(missing, ModuleNotFoundError):
                        report.write(" ".join(f"import {{name}}: {{missing}}".split()).encode())
                except BaseException:
                    pass
                report.write(b"\\n") if os.getpid() == me else os._exit(0)
            os._exit(0)
        os.waitpid(child, 0)
        lines = report.read().rstrip(b"\\0").decode().splitlines()
    failures += filter(None, lines)
    del names[: len(lines) + 1]
sys.exit("\\n".join(failures)) if failures else os._exit({success})
"""
# Not 0, which a module that ends the process early would give as well.
_ALL_IMPORTED = 86
_HINT = "Try it with `podbake run PROFILE -- /opt/podbake/venvs/VENV/bin/python`."
_OWN_HINT = "Add what is missing, or take it out of `exclude`; `imports` chooses other modules."


def imports(subject: Subject) -> Verdict:
    scripts, modules, hint = [], 0, _HINT
    for venv in subject.baked:
        names = venv.imports or _own_modules(subject, venv)
        scripts.append(_importing(venv, names))
        modules += len(names)
        hint = hint if venv.imports else f"{_OWN_HINT} {_HINT}"
    return Verdict(
        f"{counted(modules, 'module')} in {counted(len(scripts), 'venv')}",
        subject.runner.failures("Importing", scripts),
        hint,
    )


def _importing(venv: Venv, names: tuple[str, ...], then: str = "") -> Script:
    template = _IMPORT_ALL if venv.imports else _IMPORT_OWN
    code = _IN_A_VENV + template.format(names=names, then=then, success=_ALL_IMPORTED)
    return Script(venv.name, "importing", code, _ALL_IMPORTED)


def ask_torch(subject: Subject, assertions: Sequence[Script]) -> list[Finding]:
    """torch takes seconds to load, so it is first asked where the venv's imports have loaded it."""
    venvs = ((subject.profile.venvs[each.venv], each) for each in assertions)
    joined = {
        _importing(venv, venv.imports, each.code): (_importing(venv, venv.imports), each)
        for venv, each in venvs
        if venv.imports
    }
    subject.runner.try_joined("Importing, and asking torch for its build", joined)
    return subject.runner.failures("Asking torch for its build", assertions)


def _own_modules(subject: Subject, venv: Venv) -> tuple[str, ...]:
    """Those of the requested packages."""
    installed = subject.venv(venv.name)
    # A frozen list requests its dependencies too, and a plugin among them may lack its host.
    # Those are worth importing only if the profile leaves something out.
    trimmed = venv.exclude or venv.no_deps or venv.prune
    wheels = subject.manifest.venvs[venv.name].wheels
    wanted = {each.name for each in wheels if each.requested and (trimmed or not each.required_by)}
    packages = [package for package in installed.packages if package.name in wanted]
    tree = subject.files.tree
    tree.require_whole(tree.nodes[path].layer for each in packages for path in each.folded)
    return tuple(name for each in packages for name in each.modules(installed.site_packages))


def probes(subject: Subject) -> Verdict:
    declared = [(venv.name, *probe) for venv in subject.baked for probe in venv.probes.items()]
    scripts = [Script(venv, f"probe {name}", code) for venv, name, code in declared]
    return Verdict(
        ", ".join(f"{venv}.{name}" for venv, name, _ in declared) or "the profile declares none",
        subject.runner.failures("Running probes", scripts),
        _HINT,
    )
