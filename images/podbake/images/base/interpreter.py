"""Running the base's Python on the build host."""

import errno
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import IO, Any

from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.core.platform import AMD64, Architecture, runs_natively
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
    architecture: Architecture = AMD64

    @cached_property
    def _root(self) -> Path:
        from podbake.images.rootfs import rootfs

        return rootfs(self.layers, self.cache)

    @contextmanager
    def _started(self, arguments: list[str], **streams: Any) -> Iterator["subprocess.Popen[bytes]"]:
        from podbake.images import sandbox

        with _UNPACKING:
            root = self._root
        environment = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
        emulated = not runs_natively(self.architecture)
        if emulated or (self.foreign and not sandbox.why_unavailable()):
            command = [self.path, *arguments]
            job = sandbox.Job(command, environment, architecture=self.architecture, as_caller=True)
            with sandbox.started(root, job, **streams) as process:
                yield process
            return
        # Through the base's own loader, which needs neither root nor namespaces.
        libraries = ":".join(f"{root}{folder}" for folder in self.library_folders)
        command = [f"{root}{self.loader}", "--inhibit-cache", "--library-path", libraries]
        environment["PYTHONHOME"] = str(Path(f"{root}{self.path}").parents[1])
        command += [f"{root}{self.path}", *arguments]
        with subprocess.Popen(command, env=environment, cwd="/", **streams) as process:
            yield process

    def run(
        self,
        code: str,
        stdin: IO[bytes] | int = subprocess.DEVNULL,
        stdout: IO[bytes] | int = subprocess.PIPE,
    ) -> "subprocess.CompletedProcess[bytes]":
        arguments = ["-S", "-s", "-B", "-Wignore", "-c", code]
        try:
            with self._started(
                arguments, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE
            ) as process:
                output, errors = process.communicate()
            return subprocess.CompletedProcess(arguments, process.returncode, output, errors)
        except OSError as error:
            if error.errno not in (errno.ENOEXEC, errno.EACCES):
                raise
            raise PodbakeError(
                f"the base's Python cannot run on this host: {error.strerror}",
                "Build on Linux (`make image` uses a container elsewhere), with "
                "PODBAKE_CACHE on a file system that is not mounted noexec.",
            ) from None
