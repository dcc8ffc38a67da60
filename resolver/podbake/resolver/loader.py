"""Finding profiles, and working out `extends` and `from`."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from podbake.core.cache import key_of
from podbake.core.errors import InputError
from podbake.core.files import read_text, read_toml
from podbake.core.platform import AMD64, ARCHITECTURES, Architecture, Platform, runs_natively
from podbake.core.text import parse_size
from podbake.resolver.base_lock import BaseLock, patch_of, read_base_lock
from podbake.resolver.profile import Base, CopiedFile, Healthcheck, Profile, Step, Venv, Waiver
from podbake.resolver.profile_file import (
    FORMAT_2_HINT,
    BaseTable,
    FileTable,
    HealthcheckTable,
    ProfileFile,
    StepTable,
    VenvTable,
    WaiverTable,
    parse_duration,
)
from podbake.resolver.profile_reading import did_you_mean, read_profile_file
from podbake.resolver.templates import literal

FILE_NAME = "profile.toml"
_INSTALLED = Path(__file__).resolve().parents[1] / "profiles"
BUILT_IN = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).resolve().parents[3] / "profiles"
DEBIAN_TARGETS = {
    "bookworm": Platform("3.11", "2.36", python_patch=2),
    "trixie": Platform("3.13", "2.41", python_patch=5),
}
SUPPLIED_PYTHONS = [f"3.{minor}" for minor in range(10, 15)]


@dataclass(frozen=True)
class _Request:
    architecture: Architecture
    args: Mapping[str, str]
    trail: tuple[Path, ...] = ()  # the profiles that led here


def is_read_only(path: Path) -> bool:
    """Whether the file belongs to the built-in profiles of an installed podbake."""
    return path.is_relative_to(_INSTALLED)


def _names_in(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{FILE_NAME}"))


def local_profiles() -> list[str]:
    """This folder's own profile, as ".", and the names of those under ./profiles."""
    return ["."] * Path(FILE_NAME).is_file() + _names_in(Path("profiles"))


def default_profile() -> str:
    """What a command means if it names none: this folder's own, or the only one in ./profiles."""
    if not (names := local_profiles()):
        raise InputError(
            f"there is no {FILE_NAME} here, and no profile under ./profiles",
            f"Run `podbake init`, or name a built-in one: {', '.join(_names_in(BUILT_IN))}.",
        )
    if names[0] != "." and names[1:]:
        raise InputError("there are several profiles here", f"Name one: {', '.join(names)}.")
    return names[0]


def is_profile(text: str) -> bool:
    """Whether text that could also name an image names a profile."""
    folders = (Path(), Path("profiles"), BUILT_IN) if text else ()
    return text.endswith(FILE_NAME) or any((each / text / FILE_NAME).is_file() for each in folders)


def _find(name: str, folders: list[Path], start: Path, named_by: Path | None = None) -> Path:
    is_name = os.sep not in name and not name.startswith(".")
    candidates = [folder / name / FILE_NAME for folder in folders] if is_name else []
    candidates.append(start / name if name.endswith(FILE_NAME) else start / name / FILE_NAME)
    for candidate in candidates:
        # A profile may build on the built-in one of its own name.
        if candidate.is_file() and candidate.resolve() != named_by:
            return candidate.resolve()
    known = sorted({known for folder in folders for known in _names_in(folder)} - {name})
    raise InputError(
        f'{f"{named_by}: " if named_by else ""}no profile "{name}"; {did_you_mean(name, known)}',
        f"Give a profile's name, or a folder that holds {FILE_NAME}. `podbake init` starts one.",
    )


def load_profile(
    name: str | Path,
    architecture: Architecture | None = None,
    args: Mapping[str, str] | None = None,
    root_lock: BaseLock | None = None,
) -> Profile:
    """A profile by name (under ./profiles, else built in) or by its folder.

    It is for one architecture: by default this host's if the profile lists that, else its first.
    `root_lock` stands in for its base.lock.
    """
    folders = [] if isinstance(name, Path) else [Path("profiles"), BUILT_IN]
    path = _find(str(name), folders, Path())
    profile = _load(path, _Request(architecture or AMD64, args or {}), root_lock)
    usual = max(profile.platforms, key=runs_natively)
    if not architecture and usual != AMD64:
        profile = _load(path, _Request(usual, args or {}))
    if unknown := sorted((args or {}).keys() - _declared_args(profile)):
        raise InputError(f"{path}: it has no argument {unknown[0]}", "Declare it under `args`.")
    return profile


def _declared_args(profile: Profile) -> set[str]:
    stages = (entry.stage for entry in profile.files if entry.stage)
    return set(profile.args).union(*map(_declared_args, stages))


def _load_named(name: str, by: Path, request: _Request) -> Profile:
    path = _find(name, [by.parent.parent, BUILT_IN], by.parent, by)
    if path in request.trail:
        circle = " -> ".join(step.parent.name for step in (*request.trail, by, path))
        raise InputError(f"{by}: profiles name each other: {circle}", "Remove one of the links.")
    return _load(path, replace(request, trail=(*request.trail, by)))


def _load(path: Path, request: _Request, lock: BaseLock | None = None) -> Profile:
    document = read_toml(path)
    extends, own_args = document.get("extends"), document.get("args")
    parent = _load_named(extends, path, request) if isinstance(extends, str) else None
    inherited = parent or Profile(path)
    args = {**inherited.args, **(own_args if isinstance(own_args, dict) else {})}
    args = {name: request.args.get(name, default) for name, default in args.items()}
    file = read_profile_file(path, args, document)
    if parent:
        _refuse_changes(file, path, parent)
    lock_path = path.with_name(f"base{request.architecture.lock_suffix}")
    lock = lock or read_base_lock(lock_path) or BaseLock()
    base = parent.base if parent else _base(file, path, lock, request.architecture)

    def platform(python: str | None) -> Platform:
        known = (venv.target for venv in inherited.venvs.values() if venv.target.python == python)
        return next(known, None) or _with_python(base, python or base.target.python, lock, path)

    added = {
        name: _borrowed(name, table, path, base, request)
        if table.from_ is not None
        else _declared(
            name, table, file, path, platform(table.python) if table.python else base.target
        )
        for name, table in file.venv.items()
    }
    needed = {package for venv in added.values() for package in venv.packages}
    pythons = {*inherited.pythons, *(venv.target.python for venv in added.values())}
    if (file.base and file.base.python) or (file.format == 1 and not parent):
        pythons.add(base.target.python)
    own_waivers = (*_waivers(file.waiver), *(w for venv in added.values() for w in venv.waivers))
    profile = Profile(
        path=path,
        description=file.description,
        parent=parent,
        base=replace(base, packages=tuple(sorted({*base.packages, *needed, *_packages(file)}))),
        venvs=dict(sorted({**inherited.venvs, **added}.items())),
        max_size=parse_size(file.max_size) if file.max_size else inherited.max_size,
        waivers=(*inherited.waivers, *own_waivers),
        runtime=inherited.runtime if file.runtime is None else file.runtime,
        env={**inherited.env, **file.env},
        entrypoint=inherited.entrypoint if file.entrypoint is None else tuple(file.entrypoint),
        cmd=inherited.cmd if file.cmd is None else tuple(file.cmd),
        workdir=file.workdir or inherited.workdir,
        user=file.user or inherited.user,
        labels={**inherited.labels, **file.labels},
        files=(*inherited.files, *(_copied(each, file, path, request) for each in file.files)),
        format=max(file.format, inherited.format),
        platforms=tuple(dict.fromkeys(ARCHITECTURES[name] for name in file.platforms))
        or inherited.platforms,
        args=args,
        env_templates=(*inherited.env_templates, *_env_templates(file, path, args)),
        pythons=tuple(sorted(pythons)),
        writable=tuple(dict.fromkeys((*inherited.writable, *file.writable, *file.volumes))),
        expose=tuple(dict.fromkeys((*inherited.expose, *map(str, file.expose)))),
        volumes=tuple(dict.fromkeys((*inherited.volumes, *file.volumes))),
        healthcheck=_healthcheck(file.healthcheck) if file.healthcheck else inherited.healthcheck,
        stop_signal=file.stop_signal or inherited.stop_signal,
        steps=(*inherited.steps, *(_step(table, args) for table in file.step)),
        given_name=file.name,
        given_args=request.args,
    )
    if profile.runtime and not ("main" in profile.venvs and profile.venvs["main"].bake):
        raise InputError(
            f"{path}: the runtime needs a baked venv named main",
            'Add [venv.main] with from = "lite".',
        )
    return profile


def _packages(file: ProfileFile) -> list[str]:
    return file.base.packages if file.base else []


def _base(file: ProfileFile, path: Path, lock: BaseLock, architecture: Architecture) -> Base:
    table = file.base or BaseTable.model_validate({})
    if table.image is None:
        if table.glibc or (table.python and file.format == 1):
            raise InputError(
                f"{path}: base.{'glibc' if table.glibc else 'python'} describes base.image",
                "Remove it." if table.glibc else f"For another Python on Debian: {FORMAT_2_HINT}",
            )
        suite = table.debian or "bookworm"
        own = replace(DEBIAN_TARGETS[suite], architecture=architecture)
        base = Base(suite, target=own, pythons={own.python: own.python_full_version})
    elif table.debian:
        raise InputError(f"{path}: base has both debian and image", "Keep one of them.")
    else:
        found = lock if lock.inputs == key_of(table.image) else BaseLock()
        pythons = {full.rpartition(".")[0]: full for full in found.pythons}
        own = Platform(next(iter(pythons), Platform.python), found.glibc or Platform.glibc)
        if file.format == 1:  # which declares what the image holds
            own = Platform(table.python or Platform.python)
            pythons = {own.python: f"{own.python}.0", **pythons}
        own = replace(own, glibc=table.glibc or own.glibc, architecture=architecture)
        lock_path = path.with_name(f"base{architecture.lock_suffix}")
        base = Base(None, table.image, (), own, lock_path, pythons)
    return replace(base, target=_with_python(base, table.python or own.python, lock, path))


def _with_python(base: Base, python: str, lock: BaseLock, path: Path) -> Platform:
    if python in base.pythons:
        return replace(base.target, python=python, python_patch=patch_of(base.pythons[python]))
    if python not in SUPPLIED_PYTHONS and (base.debian or lock.glibc):
        raise InputError(
            f"{path}: the base lacks Python {python}",
            f"Choose one that podbake can supply: {', '.join(SUPPLIED_PYTHONS)}.",
        )
    return replace(base.target, python=python, python_patch=lock.python_patch(python) or 0)


def _refuse_changes(file: ProfileFile, path: Path, parent: Profile) -> None:
    hint = (
        "`extends` keeps the parent's layers as they are. Drop it, and take the venvs that you "
        f'want with from = "{parent.name}".'
    )
    if file.base is not None and file.base.model_fields_set != {"packages"}:
        raise InputError(f"{path}: [base] changes the base of {parent.name}", hint)
    if redeclared := sorted(file.venv.keys() & parent.venvs.keys()):
        raise InputError(f"{path}: venv {redeclared[0]} is inherited from {parent.name}", hint)


def _borrowed(name: str, table: VenvTable, path: Path, base: Base, request: _Request) -> Venv:
    """It keeps its Python, which is supplied if this base lacks it."""
    if others := sorted(key.replace("_", "-") for key in table.model_fields_set - {"from_"}):
        raise InputError(
            f"{path}: venv.{name} has `from`, which takes no other key, and {', '.join(others)}",
            "Change the venv in its own profile, or declare it here without `from`.",
        )
    lender = _load_named(str(table.from_), path, request)
    venv = lender.venvs.get(name)
    if venv is None:
        raise InputError(
            f"{path}: profile {lender.name} has no venv {name}",
            f"It has: {', '.join(lender.venvs) or 'none'}.",
        )
    if base.target.glibc_minor >= venv.target.glibc_minor:
        return venv
    older = replace(venv.target, glibc=base.target.glibc)
    return replace(venv, target=older, locked_for=venv.locked_for or venv.target)


def _declared(name: str, table: VenvTable, file: ProfileFile, path: Path, target: Platform) -> Venv:
    folder = path.parent
    if unknown := sorted(set(table.sources.values()) - file.index.keys()):
        raise InputError(
            f"{path}: venv.{name}.sources names no index {unknown[0]}",
            f"Declare [index.{unknown[0]}] with its `url`.",
        )
    if (table.extras or table.groups) and table.project is None:
        raise InputError(
            f"{path}: venv.{name} has extras or groups, and no project", "Add `project`."
        )
    named = {
        canonicalize_name(re.split(r"[^\w.-]", line.strip())[0]) for line in table.requirements
    }
    if file.format > 1 and (both := sorted(named.intersection(_names(table.exclude)))):
        raise InputError(
            f"{path}: venv.{name} has {both[0]} in both `requirements` and `exclude`",
            "Take it out of one of them.",
        )
    return Venv(
        name=name,
        profile_path=path,
        target=target,
        requirements=tuple(table.requirements),
        requirements_file=folder / table.requirements_file if table.requirements_file else None,
        constraints=tuple(table.constraints),
        torch=table.torch,
        exclude=_names(table.exclude),
        prune=tuple(table.prune),
        imports=tuple(table.imports),
        probes={
            title: probe if isinstance(probe, str) else read_text(folder / probe.file)
            for title, probe in table.probes.items()
        },
        max_size=parse_size(table.max_size) if table.max_size else None,
        packages=tuple(table.packages),
        waivers=_waivers(table.waiver),
        bake=table.bake,
        find_links=tuple(link if "://" in link else str(folder / link) for link in file.find_links),
        no_index=file.no_index,
        project=None if table.project is None else (folder / table.project).resolve(),
        extras=_names(table.extras),
        groups=_names(table.groups),
        build_packages=tuple(sorted(set(table.build_packages))),
        indexes={index_name: index.url for index_name, index in file.index.items()},
        sources={canonicalize_name(package): index for package, index in table.sources.items()},
        overrides=tuple(table.overrides),
        no_deps=_names(table.no_deps),
        owner_name=file.name,
        released_before=str(table.released_before) if table.released_before else None,
    )


def _names(names: list[str]) -> tuple[str, ...]:
    return tuple(sorted({canonicalize_name(name) for name in names}))


def _copied(table: FileTable, file: ProfileFile, path: Path, request: _Request) -> CopiedFile:
    where = f"{path}: files: the entry for {table.destination}"
    if bool(table.url) == ("source" in table.model_fields_set) or (table.url and table.from_):
        raise InputError(
            f"{where} needs `source` or `url`", "Give one of them; `from` goes with `source`."
        )
    if bool(table.url) != bool(table.sha256):
        raise InputError(
            f"{where} needs both `url` and `sha256`", "`sha256sum FILE` prints the hash."
        )
    entry = CopiedFile(
        path.parent / table.source,
        table.destination,
        table.owner,
        int(table.mode, 8) if table.mode else None,
        tuple(table.ignore) if file.format > 1 else None,
    )
    if table.url:
        name = Path(Path(unquote(urlsplit(table.url).path)).name)
        return replace(entry, source=name, url=table.url, sha256=str(table.sha256).lower())
    if table.from_ is None:
        return entry
    entry = replace(entry, source=Path("/", table.source))
    # As on the command line, an image is named with its tag or its digest.
    if {":", "@"} & set(table.from_):
        return replace(entry, image=table.from_)
    return replace(entry, stage=_load_named(table.from_, path, request))


def _env_templates(
    file: ProfileFile, path: Path, args: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    for name, value in file.env.items():
        bare = set(re.findall(r"\$(\w+)", value)) & {name, *args, *file.env, "PATH"}
        if file.format > 1 and bare:
            meant = min(bare)
            raise InputError(
                f"{path}: env.{name} has ${meant}, which is not expanded", f"Write ${{{meant}}}."
            )
        yield name, value if file.format > 1 else literal(value)


def _step(table: StepTable, args: Mapping[str, str]) -> Step:
    # Each line of a script must succeed, not only its last.
    command = ("/bin/sh", "-ec", table.run) if isinstance(table.run, str) else tuple(table.run)
    title = table.run.strip() if isinstance(table.run, str) else shlex.join(table.run)
    secrets = tuple(table.secrets)
    return Step(
        command, title, table.network, table.user, table.workdir, secrets, table.before_venvs, args
    )


def _healthcheck(table: HealthcheckTable) -> Healthcheck:
    given = (table.interval, table.timeout, table.start_period)
    interval, timeout, start_period = (parse_duration(each) if each else None for each in given)
    command = ("/bin/sh", "-c", table.cmd) if isinstance(table.cmd, str) else tuple(table.cmd)
    return Healthcheck(command, interval, timeout, start_period, table.retries)


def _waivers(tables: list[WaiverTable]) -> tuple[Waiver, ...]:
    return tuple(Waiver(table.check, table.path, table.reason, table.library) for table in tables)
