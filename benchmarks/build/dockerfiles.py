"""The two Dockerfiles, as steps over the same pins."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from podbake.core.manifest import RUNTIME_PATH, VENVS_PATH
from podbake.resolver.profile import Venv
from podbake.resolver.wheels import Wheel

HEAVY = 5_000_000
Venvs = Mapping[str, Sequence[Wheel]]  # the largest first, as a careful author orders them
Tested = Mapping[str, Venv]  # those whose imports and probes are run


@dataclass(frozen=True)
class Step:
    """An instruction that makes one layer."""

    text: str
    installs: frozenset[str] = frozenset()  # packages whose bump runs it again


@dataclass(frozen=True)
class Recipe:
    steps: list[Step]
    files: dict[str, str]  # requirements files of the build context

    @property
    def dockerfile(self) -> str:
        return "\n".join(["FROM base", *(step.text for step in self.steps), ""])


def _requirements(wheels: Sequence[Wheel]) -> str:
    return "".join(f"{one.name}=={one.version} --hash=sha256:{one.sha256}\n" for one in wheels)


def _names(wheels: Sequence[Wheel]) -> frozenset[str]:
    return frozenset(wheel.name for wheel in wheels)


def _create(venv: str) -> str:
    return f"uv venv --no-cache --python /usr/bin/python3 {VENVS_PATH}/{venv}"


def _install(venv: str, file: str, index: str, options: str) -> str:
    return (
        f"uv pip install --python {VENVS_PATH}/{venv} --no-index --find-links {index} "
        f"--no-deps --require-hashes --compile-bytecode {options} -r /locks/{file}"
    )


def _run(mounts: Sequence[str], commands: Sequence[str]) -> str:
    options = "".join(f"--mount={mount} \\\n    " for mount in mounts)
    return f"RUN {options}" + " \\\n && ".join(commands)


def _tests(name: str, tested: Tested) -> list[str]:
    """As podbake runs them: the imports in one process, and each probe in its own."""
    if not (venv := tested.get(name)):
        return []
    imports = [f"import {', '.join(venv.imports)}"] if venv.imports else []
    python = f"PYTHONPATH={RUNTIME_PATH} " * (name == "main") + f"{venv.path}/bin/python"
    scripts = (shlex.quote(f"exec({code!r})") for code in (*imports, *venv.probes.values()))
    return [f"HOME=/tmp {python} -B -c {script}" for script in scripts]


def _after_install(name: str, runtime: bool, tested: Tested) -> list[str]:
    """Tests follow their venv at once, where a bump in a later venv leaves them cached."""
    return [] if runtime and name == "main" else _tests(name, tested)


def _runtime(wanted: bool, tested: Tested) -> list[Step]:
    commands = [f"python3 -m compileall -q {RUNTIME_PATH}", *_tests("main", tested)]
    return [Step(text) for text in (f"COPY runtime {RUNTIME_PATH}", _run([], commands)) if wanted]


def debian_packages(folder: str) -> Step:
    """From files in the build context, which spares the Dockerfile `apt-get update`."""
    mount = f"type=bind,source={folder},target=/debs"
    return Step(_run([mount], ["apt-get install -y --no-install-recommends /debs/*.deb"]))


def plain(venvs: Venvs, index: str, runtime: bool, tested: Tested) -> Recipe:
    """One COPY and one RUN for each venv."""
    steps = [Step("COPY --from=uv /uv /usr/local/bin/uv")]
    for venv, wheels in venvs.items():
        commands = [_create(venv), _install(venv, f"{venv}.txt", index, "--no-cache")]
        commands += _after_install(venv, runtime, tested)
        steps += [Step(f"COPY {venv}.txt /locks/", _names(wheels)), Step(_run([], commands))]
    files = {f"{venv}.txt": _requirements(wheels) for venv, wheels in venvs.items()}
    return Recipe(steps + _runtime(runtime, tested), files)


def tuned(venvs: Venvs, index: str, runtime: bool, tested: Tested) -> Recipe:
    """Heavy pins in a first RUN, hard-linked across venvs; then one RUN for each venv."""
    uv, uv_cache = "from=uv,source=/uv,target=/usr/local/bin/uv", "/var/cache/uv"
    heavy = {name: [one for one in wheels if one.size >= HEAVY] for name, wheels in venvs.items()}
    heavy = {name: wheels for name, wheels in heavy.items() if wheels}
    files = {f"{venv}-heavy.txt": _requirements(wheels) for venv, wheels in heavy.items()}

    def bound(file: str) -> str:
        return f"type=bind,source={file},target=/locks/{file}"

    # Hard links cannot reach a cache mount, so this step's cache lies in its own layer.
    linking = "--cache-dir /tmp/uv --link-mode hardlink"
    commands = [_create(venv) for venv in venvs]
    commands += [_install(venv, f"{venv}-heavy.txt", index, linking) for venv in heavy]
    first = _run([uv, *map(bound, files)], [*commands, "rm -rf /tmp/uv"])
    steps = [Step(first, _names([wheel for wheels in heavy.values() for wheel in wheels]))]
    for venv, wheels in venvs.items():
        light = [wheel for wheel in wheels if wheel.size < HEAVY]
        files[f"{venv}.txt"] = _requirements(light)
        mounts = [uv, f"type=cache,target={uv_cache}", bound(f"{venv}.txt")]
        install = _install(venv, f"{venv}.txt", index, f"--cache-dir {uv_cache} --link-mode copy")
        commands = [install, *_after_install(venv, runtime, tested)]
        steps.append(Step(_run(mounts, commands), _names(light)))
    return Recipe(steps + _runtime(runtime, tested), files)
