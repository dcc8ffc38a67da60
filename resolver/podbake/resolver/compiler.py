"""What the resolver asks of the image's own base, where sdists are compiled."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

WORK = "/build"


class Compiler(Protocol):
    """A venv's base with its Python, `packages` and `build-packages`, made at first use."""

    @property
    def identity(self) -> str:
        """Equal for roots that compile alike: a part of the key of what they build."""

    @property
    def python(self) -> str:
        """The venv's interpreter, as a path in the root."""

    def run(self, command: Sequence[str], work: Path, env: Mapping[str, str]) -> tuple[int, str]:
        """Run offline in WORK, which is the folder `work`. Gives the status and last output."""
