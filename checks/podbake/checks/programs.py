"""Whether the kernel would start a program of an image, told from its files."""

import posixpath
from dataclasses import dataclass
from pathlib import PurePosixPath

from podbake.checks.files import Files
from podbake.core.platform import Architecture
from podbake.images.accounts import Identity
from podbake.images.contents import Entry
from podbake.images.image import ImageConfig

_READ, _EXECUTE = 4, 1
_MAX_INTERPRETERS = 5  # as Linux


@dataclass(frozen=True)
class Programs:
    files: Files
    settings: ImageConfig
    user: Identity
    architecture: Architecture

    def fault(self, name: str, depth: int = 0) -> str | None:
        """Why a command of this name would not start, as a sentence."""
        if "/" in name:
            return self._fault_at(self._absolute(name), depth)
        search = self.settings.environment["PATH"]
        places = (self._absolute(posixpath.join(folder, name)) for folder in search.split(":"))
        found = [path for path in places if self._file(path)]
        if not found:
            unexpanded = "; nothing expands its `$`, but format 2 does expand ${PATH}"
            return f"{name} is not on the image's PATH ({search}){unexpanded * ('$' in search)}"
        allowed = (path for path in found if not self._denial(path, _EXECUTE))
        return self._fault_at(next(allowed, found[0]), depth)

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.settings.workdir, path)

    def _file(self, path: str) -> bool:
        node = self.files.tree.find(path)
        return node is not None and node.entry.kind == "file"

    def _fault_at(self, path: str, depth: int) -> str | None:
        if not (node := self.files.tree.find(path)) or node.entry.kind != "file":
            return f"{path} is {'not a file' if node else 'missing'}"
        if denial := self._denial(path, _EXECUTE):
            return f"{path} cannot be executed: {denial}"
        layer = self.files.layers[node.layer]
        if elf := layer.elves.get(node.number):
            if elf.machine != self.architecture.elf_machine:
                return f"{path} is a program for another processor than {self.architecture.name}"
            if elf.interpreter and not self._file(elf.interpreter):
                return f"{path} needs the loader {elf.interpreter}, which is missing"
            return None
        if (line := layer.first_lines.get(node.number)) is None:
            return f"{path} is no program, and does not begin with #!"
        if not line.startswith("#!"):
            return None  # code for a processor that only the node can judge
        if denial := self._denial(path, _READ):
            return f"{path} cannot be read by its interpreter: {denial}"
        return self._interpreter_fault(path, line, depth)

    def _interpreter_fault(self, path: str, line: str, depth: int) -> str | None:
        if line.endswith("\r"):
            return f"{path} has Windows line endings (CRLF), which spoil its #! line"
        if not (words := line[2:].split()) or depth >= _MAX_INTERPRETERS:
            return f"{path} names no program on its #! line"
        fault = self._fault_at(self._absolute(words[0]), depth + 1)
        if not fault and posixpath.basename(words[0]) == "env" and len(words) == 2:
            fault = None if words[1].startswith("-") else self.fault(words[1], depth + 1)
        return fault and f"{path} has no interpreter: {fault}"

    def _denial(self, path: str, wanted: int) -> str | None:
        """What keeps the user from a file that is there."""
        tree = self.files.tree
        real = tree.resolve(path) or path
        folders = (
            tree.find(str(up)) for each in (path, real) for up in PurePosixPath(each).parents
        )
        asked = [(node.entry, _EXECUTE) for node in folders if node]
        for entry, right in (*asked, (tree.nodes[real].entry, wanted)):
            if not self._may(entry, right):
                owner = "{}:{}".format(*entry.owner)
                return (
                    f"{entry.path} has mode {entry.mode:o} and belongs to {owner}, "
                    f"and the user is {self.user.uid}:{self.user.gid}"
                )
        return None

    def _may(self, entry: Entry, right: int) -> bool:
        if self.user.uid == 0:
            return entry.kind == "folder" or right == _READ or bool(entry.mode & 0o111)
        uid, gid = entry.owner
        shift = 6 if uid == self.user.uid else 3 if gid in self.user.groups else 0
        return bool(entry.mode >> shift & right)
