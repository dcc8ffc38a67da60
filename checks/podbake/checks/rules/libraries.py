"""Every shared library that a file needs is in the image, where the loader will find it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from podbake.checks.installed import InstalledVenv
from podbake.checks.report import Finding, Verdict
from podbake.checks.scan.elf import Elf
from podbake.checks.subject import Subject
from podbake.core.manifest import WheelRecord
from podbake.core.text import counted

# The container toolkit mounts these from the host.
_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+)\.so(\.[\d.]+)?")


def check(subject: Subject) -> Verdict:
    loader = _Loader(subject)
    missing = {path: names for path in loader.elves if (names := loader.unresolved(path))}
    too_old = {path: pairs for path in loader.elves if (pairs := loader.lacking_versions(path))}
    for name, venv in subject.venvs.items():
        if not (missing.keys() | too_old.keys()) & venv.owners.keys():
            continue
        preloaded = _Preloaded(loader, venv, subject.manifest.venvs[name].wheels)
        for path in missing.keys() & venv.owners.keys():
            missing[path] = [each for each in missing[path] if not preloaded.offers(each, path)]
        for path in too_old.keys() & venv.owners.keys():
            too_old[path] = [each for each in too_old[path] if not preloaded.defines(*each, path)]
    findings = [
        Finding(f"{path} needs {name}", path, name)
        for path, names in missing.items()
        for name in names
    ]
    findings += [
        Finding(f"{path} needs {version}, which {loader.found[path][name]} lacks", path, name)
        for path, pairs in too_old.items()
        for name, version in pairs
    ]
    findings += [
        Finding(f"{path} is a damaged ELF file", path)
        for path, elf in loader.elves.items()
        if elf.damaged
    ]
    return Verdict(
        f"the needs of {counted(len(loader.elves), 'ELF file')}",
        findings,
        "Add a missing library's Debian package to `packages`. For a missing version, take a newer "
        "base or an older wheel. `prune` or waive an unused plugin.",
    )


def _system_folders(subject: Subject) -> list[str]:
    files, folders = subject.files, []
    for path in ("/etc/ld.so.conf", *files.tree.children("/etc/ld.so.conf.d")):
        folders += [line.strip() for line in (files.text(path) or "").splitlines()]
    return [*folders, *subject.image.architecture.library_folders]


class _Loader:
    """ld.so's search, over the merged tree."""

    def __init__(self, subject: Subject) -> None:
        self.files = files = subject.files
        machine = subject.image.architecture.elf_machine
        self.elves: dict[str, Elf] = {
            path: elf
            for path, node in files.tree.nodes.items()
            if node.entry.kind == "file"
            and (elf := files.layers[node.layer].elves.get(node.number))
            and elf.machine == machine
        }
        given = subject.image.settings.environment.get("LD_LIBRARY_PATH", "").split(":")
        self._given, self._system = self._real(given), self._real(_system_folders(subject))
        self._libraries: dict[str, str | None] = {}
        self.found: dict[str, dict[str, str]] = {path: {} for path in self.elves}
        self._inherited: dict[str, list[str]] = defaultdict(list)
        for venv in subject.venvs.values():
            # The RPATH of a Python, such as conda-forge's, serves the extensions that it opens.
            python = files.tree.resolve(f"{venv.path}/bin/python") or ""
            if (elf := self.elves.get(python)) and elf.inherited:
                for path in self.elves.keys() & venv.owners.keys():
                    if not self.is_program(path):
                        self._inherited[path] = [self._expand(each, python) for each in elf.search]
        pending = sorted(self.elves)
        while pending:
            pending += self._link(pending.pop())

    def _real(self, folders: Sequence[str]) -> list[str]:
        resolved = (self.files.tree.resolve(each) for each in folders if each.startswith("/"))
        return list(dict.fromkeys(filter(None, resolved)))

    def _library_at(self, path: str) -> str | None:
        if path not in self._libraries:  # nearly every file asks for the same few
            real = self.files.tree.resolve(path) if path.startswith("/") else None
            self._libraries[path] = real if real in self.elves else None
        return self._libraries[path]

    def is_program(self, path: str) -> bool:
        return bool(self.elves[path].interpreter) and ".so" not in posixpath.basename(path)

    def _link(self, path: str) -> Iterator[str]:
        """Find a file's libraries, and yield those that now inherit new folders from it."""
        elf = self.elves[path]
        own = [self._expand(folder, path) for folder in elf.search]
        passed_on = [*(own if elf.inherited else ()), *self._inherited[path]]
        first = (*passed_on, *self._given) if elf.inherited else (*self._given, *own)
        folders = (*first, *self._system)
        for name in elf.needed:
            places = [self._expand(name, path)] if "/" in name else (f"{f}/{name}" for f in folders)
            if library := next(filter(None, map(self._library_at, places)), None):
                self.found[path][name] = library
                # What a system library needs must not depend on who happens to load it.
                if posixpath.dirname(library) not in (*self._given, *self._system):
                    known = self._inherited[library]
                    if new := [each for each in dict.fromkeys(passed_on) if each not in known]:
                        known += new
                        yield library

    @staticmethod
    def _expand(text: str, path: str) -> str:
        origin = posixpath.dirname(path)
        return text.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)

    def unresolved(self, path: str) -> list[str]:
        elf = self.elves[path]
        names = [name for name in elf.needed if name not in self.found[path]]
        if elf.interpreter and not self.files.tree.find(elf.interpreter):
            names.append(elf.interpreter)
        return [name for name in names if not _DRIVER.fullmatch(name)]

    def lacking_versions(self, path: str) -> list[tuple[str, str]]:
        """The loader only warns of a library that has no versions at all."""
        return [
            (name, version)
            for name, version in self.elves[path].needed_versions
            if (library := self.found[path].get(name))
            and (defined := self.elves[library].versions)
            and version not in defined
            and not _DRIVER.fullmatch(name)
        ]


class _Preloaded:
    """Libraries that are in the process already when a package's extension is loaded.

    The loader reuses them by name. They come from the package or from what it requires: linked
    by another of their files (as torch's are for torchvision), or opened by their Python code.
    """

    def __init__(self, loader: _Loader, venv: InstalledVenv, wheels: Sequence[WheelRecord]) -> None:
        self._venv, self._loader = venv, loader
        self._requires: dict[str, set[str]] = defaultdict(set)
        for wheel in wheels:
            for parent in wheel.required_by:
                self._requires[parent].add(wheel.name)
        self._linked: dict[str, set[str]] = defaultdict(set)
        self._shipped: dict[str, set[str]] = defaultdict(set)
        for path in loader.elves.keys() & venv.owners.keys():
            for owner in venv.owners[path]:
                self._linked[owner.name].update(loader.found[path])
                self._shipped[owner.name].add(loader.elves[path].soname or posixpath.basename(path))
        layers, nodes = loader.files.layers, loader.files.tree.nodes
        scripts = {(at, number) for at, layer in enumerate(layers) for number in layer.loaders}
        self._opening = {
            owners[0].name
            for path, owners in venv.owners.items()
            if path.endswith(".py") and path in nodes and nodes[path][1:] in scripts
        }

    def _with_requirements(self, package: str) -> set[str]:
        family = [package]
        for member in family:
            family += self._requires[member].difference(family)
        return set(family)

    def offers(self, library: str, path: str) -> bool:
        if self._loader.is_program(path):
            return False  # a program starts in a process of its own
        family = self._with_requirements(self._venv.owners[path][0].name)
        opened = {name for each in family & self._opening for name in self._with_requirements(each)}
        return any(library in self._linked[name] for name in family) or any(
            library in self._shipped[name] for name in opened
        )

    def defines(self, library: str, version: str, path: str) -> bool:
        """Whether a newer copy, of the package or a requirement, may be the one that is loaded."""
        owners = self._venv.owners
        family = self._with_requirements(owners[path][0].name)
        return self.offers(library, path) and any(
            elf.soname == library and version in elf.versions and owners[each][0].name in family
            for each, elf in self._loader.elves.items()
            if each in owners
        )
