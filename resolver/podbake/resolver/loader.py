"""Finding profiles, and working out `extends` and `from`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from podbake.core.errors import InputError
from podbake.core.platform import Platform
from podbake.core.text import parse_size
from podbake.resolver.profile import Base, CopiedFile, Profile, Venv, Waiver
from podbake.resolver.profile_file import (
    BaseTable,
    ProfileFile,
    VenvTable,
    WaiverTable,
    did_you_mean,
    read_profile_file,
)

FILE_NAME = "profile.toml"
_INSTALLED = Path(__file__).resolve().parents[1] / "profiles"
BUILT_IN = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).resolve().parents[3] / "profiles"
_DEBIAN_TARGETS = {"bookworm": Platform("3.11", "2.36"), "trixie": Platform("3.13", "2.41")}


def is_read_only(path: Path) -> bool:
    """Whether the file belongs to the built-in profiles of an installed podbake."""
    return path.is_relative_to(_INSTALLED)


def _names_in(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{FILE_NAME}"))


def local_profiles() -> list[str]:
    """The names of the profiles under ./profiles."""
    return _names_in(Path("profiles"))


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


def load_profile(name: str | Path) -> Profile:
    """A profile by name (under ./profiles, else built in) or by its folder."""
    folders = [] if isinstance(name, Path) else [Path("profiles"), BUILT_IN]
    return _load(_find(str(name), folders, Path()), ())


def load_profiles(names: Sequence[str | Path], hint: str) -> list[Profile]:
    """The named profiles, or else all under ./profiles."""
    if not (names := names or local_profiles()):
        raise InputError("there is no profile under ./profiles", hint)
    return [load_profile(name) for name in names]


def _load_named(name: str, by: Path, trail: tuple[Path, ...]) -> Profile:
    path = _find(name, [by.parent.parent, BUILT_IN], by.parent, by)
    if path in trail:
        circle = " -> ".join(step.parent.name for step in (*trail, by, path))
        raise InputError(f"{by}: profiles name each other: {circle}", "Remove one of the links.")
    return _load(path, (*trail, by))


def _load(path: Path, trail: tuple[Path, ...]) -> Profile:
    file = read_profile_file(path)
    parent = _load_named(file.extends, path, trail) if file.extends is not None else None
    base = parent.base if parent else _base(file.base or BaseTable.model_validate({}), path)
    added = {
        name: _borrowed(name, table, path, base, trail)
        if table.from_ is not None
        else _declared(name, table, file, path, base)
        for name, table in file.venv.items()
    }
    needed = {package for venv in added.values() for package in venv.packages}
    if parent:
        _refuse_changes(file, path, parent, needed)
    inherited = parent or Profile(path)
    own_waivers = (*_waivers(file.waiver), *(w for venv in added.values() for w in venv.waivers))
    copied = (CopiedFile(path.parent / entry.source, entry.destination) for entry in file.files)
    profile = Profile(
        path=path,
        description=file.description,
        parent=parent,
        base=replace(base, packages=tuple(sorted({*base.packages, *needed}))),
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
        files=(*inherited.files, *copied),
    )
    if profile.runtime and not ("main" in profile.venvs and profile.venvs["main"].bake):
        raise InputError(
            f"{path}: the runtime needs a baked venv named main",
            'Add [venv.main] with from = "lite".',
        )
    return profile


def _base(table: BaseTable, path: Path) -> Base:
    packages = tuple(table.packages)
    if table.image is None:
        if table.python or table.glibc:
            raise InputError(
                f"{path}: base.python and base.glibc describe base.image",
                "Remove them: a Debian base has its release's Python.",
            )
        suite = table.debian or "bookworm"
        return Base(suite, None, packages, _DEBIAN_TARGETS[suite])
    if table.debian:
        raise InputError(f"{path}: base has both debian and image", "Keep one of them.")
    target = Platform(table.python or Platform.python, table.glibc or Platform.glibc)
    return Base(None, table.image, packages, target, path.with_name("base.lock"))


def _refuse_changes(file: ProfileFile, path: Path, parent: Profile, needed: set[str]) -> None:
    hint = (
        "`extends` keeps the parent's layers as they are. Drop it, and take the venvs that you "
        f'want with from = "{parent.name}".'
    )
    if file.base is not None:
        raise InputError(f"{path}: [base] changes the base of {parent.name}", hint)
    if redeclared := sorted(file.venv.keys() & parent.venvs.keys()):
        raise InputError(f"{path}: venv {redeclared[0]} is inherited from {parent.name}", hint)
    if parent.base.debian and (missing := sorted(needed - set(parent.base.packages))):
        raise InputError(
            f"{path}: its venvs need {', '.join(missing)}, which the base of {parent.name} lacks",
            hint,
        )


def _borrowed(name: str, table: VenvTable, path: Path, base: Base, trail: tuple[Path, ...]) -> Venv:
    if others := sorted(key.replace("_", "-") for key in table.model_fields_set - {"from_"}):
        raise InputError(
            f"{path}: venv.{name} has `from`, which takes no other key, and {', '.join(others)}",
            "Change the venv in its own profile, or declare it here without `from`.",
        )
    lender = _load_named(str(table.from_), path, trail)
    venv = lender.venvs.get(name)
    if venv is None:
        raise InputError(
            f"{path}: profile {lender.name} has no venv {name}",
            f"It has: {', '.join(lender.venvs) or 'none'}.",
        )
    if not base.target.runs(venv.target):
        raise InputError(
            f"{path}: venv {name} of {lender.name} is locked for {venv.target}, "
            f"and this base has {base.target}",
            "Use a base like that profile's, or declare the venv here without `from`.",
        )
    return venv


def _declared(name: str, table: VenvTable, file: ProfileFile, path: Path, base: Base) -> Venv:
    folder = path.parent
    return Venv(
        name=name,
        profile_path=path,
        target=base.target,
        requirements=tuple(table.requirements),
        requirements_file=folder / table.requirements_file if table.requirements_file else None,
        constraints=tuple(table.constraints),
        torch=table.torch,
        exclude=tuple(sorted({canonicalize_name(package) for package in table.exclude})),
        prune=tuple(table.prune),
        imports=tuple(table.imports),
        probes=table.probes,
        max_size=parse_size(table.max_size) if table.max_size else None,
        packages=tuple(table.packages),
        waivers=_waivers(table.waiver),
        bake=table.bake,
        find_links=tuple(link if "://" in link else str(folder / link) for link in file.find_links),
        no_index=file.no_index,
    )


def _waivers(tables: list[WaiverTable]) -> tuple[Waiver, ...]:
    return tuple(Waiver(table.check, table.path, table.reason, table.library) for table in tables)
