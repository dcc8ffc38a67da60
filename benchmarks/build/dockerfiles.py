"""The two Dockerfiles, as steps over the same pins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from podbake.core.manifest import RUNTIME_PATH, VENVS_PATH
from podbake.resolver.wheels import Wheel

HEAVY = 5_000_000
Venvs = Mapping[str, Sequence[Wheel]]  # the largest first, as a careful author orders them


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


def _runtime(wanted: bool) -> list[Step]:
    steps = [f"COPY runtime {RUNTIME_PATH}", f"RUN python3 -m compileall -q {RUNTIME_PATH}"]
    return [Step(text) for text in steps if wanted]


def plain(venvs: Venvs, index: str, runtime: bool) -> Recipe:
    """One COPY and one RUN for each venv."""
    steps = [Step("COPY --from=uv /uv /usr/local/bin/uv")]
    for venv, wheels in venvs.items():
        commands = [_create(venv), _install(venv, f"{venv}.txt", index, "--no-cache")]
        steps += [Step(f"COPY {venv}.txt /locks/", _names(wheels)), Step(_run([], commands))]
    files = {f"{venv}.txt": _requirements(wheels) for venv, wheels in venvs.items()}
    return Recipe(steps + _runtime(runtime), files)


def tuned(venvs: Venvs, index: str, runtime: bool) -> Recipe:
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
        steps.append(Step(_run(mounts, [install]), _names(light)))
    return Recipe(steps + _runtime(runtime), files)
