"""Running the base's Python on the build host."""

import errno
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import IO

from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.images.image import Layer

_UNPACKING = Lock()


@dataclass(frozen=True)
class Interpreter:
    identity: str  # equal for interpreters that compile alike
    path: str  # this and the next two are real paths in the image
    loader: str
    library_folders: Sequence[str]
    layers: Sequence[Layer]
    cache: Cache
    foreign: bool  # from a registry, so kept in a sandbox where there is one

    @cached_property
    def _root(self) -> Path:
        from podbake.images.rootfs import rootfs

        return rootfs(self.layers, self.cache)

    def _command(self, arguments: list[str], environment: dict[str, str]) -> list[str]:
        with _UNPACKING:
            root = self._root
        if self.foreign:
            from podbake.images.sandbox import command_line, why_unavailable

            if not why_unavailable():
                return command_line(root, [self.path, *arguments], env=environment)
        # Through the base's own loader, which needs neither root nor namespaces.
        libraries = ":".join(f"{root}{folder}" for folder in self.library_folders)
        loader = [f"{root}{self.loader}", "--inhibit-cache", "--library-path", libraries]
        environment["PYTHONHOME"] = str(Path(f"{root}{self.path}").parents[1])
        return [*loader, f"{root}{self.path}", *arguments]

    def run(
        self,
        code: str,
        stdin: IO[bytes] | int = subprocess.DEVNULL,
        stdout: IO[bytes] | int = subprocess.PIPE,
    ) -> "subprocess.CompletedProcess[bytes]":
        environment = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
        command = self._command(["-S", "-s", "-B", "-Wignore", "-c", code], environment)
        try:
            return subprocess.run(
                command,
                env=environment,
                cwd="/",
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            if error.errno not in (errno.ENOEXEC, errno.EACCES):
                raise
            raise PodbakeError(
                f"the base's Python cannot run on this host: {error.strerror}",
                "Build on Linux (`make image` uses a container elsewhere), with "
                "PODBAKE_CACHE on a file system that is not mounted noexec.",
            ) from None
