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
# Nobody has said that these import without a GPU or settings, so only a missing module fails, and
# the rest is a note. After one that crashes, exits or hangs, a new child goes on with the others.
_IMPORT_OWN = """\
import mmap
names, failures, doubts = list({names!r}), [], []
while names:
    with mmap.mmap(-1, 1 << 22) as report:
        if not (child := os.fork()):
            me = os.getpid()
            for name in names:
                signal.alarm(60)
                said = ""
                try:
                    importlib.import_module(name)
                except BaseException as error:
                    said = f"?{{type(error).__name__}}: {{error}}"
                    for cause in (error.__cause__, error) if isinstance(error, ImportError) else ():
                        said = f"!{{cause}}" if isinstance(cause, ModuleNotFoundError) else said
                os.getpid() == me or os._exit(0)
                report.write(" ".join(said.split())[:300].encode(errors="replace") + b"\\n")
            os._exit(0)
        os.waitpid(child, 0)
        lines = report.read().rstrip(b"\\0").decode().splitlines()
    lines.append("?it crashed, hung or ended the process")
    for name, line in zip(names, lines):
        if line:
            (failures if line[0] == "!" else doubts).append(f"import {{name}}: {{line[1:]}}")
    del names[: len(lines)]
if failures:
    sys.exit("\\n".join(failures))
if doubts:
    print(*doubts, {advice!r}, sep="\\n", file=sys.stderr, flush=True)
os._exit({doubt} if doubts else {success})
"""
# Not 0, which a module that ends the process early would give as well.
_ALL_IMPORTED, _SOME_IMPORTED = 86, 87
_ADVICE = "If that needs no GPU or settings, it is broken: name it in `imports` to make this fail."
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
    doubt = None if venv.imports else _SOME_IMPORTED
    code = template.format(
        names=names, then=then, success=_ALL_IMPORTED, doubt=doubt, advice=_ADVICE
    )
    return Script(venv.name, "importing", _IN_A_VENV + code, _ALL_IMPORTED, doubt)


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
