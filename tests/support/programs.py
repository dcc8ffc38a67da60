"""Programs from conda-forge, installed once and kept."""

import asyncio
import tempfile
from pathlib import Path

from podbake.core.files import file_lock
from tests.support import KEPT


def conda_programs(*specs):
    """The folder of these packages' programs, as in conda_programs("syft 1.*")."""
    prefix = KEPT / "programs" / "_".join(spec.replace(" ", "-").rstrip(".*") for spec in specs)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(prefix.parent / "lock"):
        if not (prefix / "complete").exists():
            asyncio.run(_install(specs, prefix))
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(specs, prefix):
    from rattler import Gateway, VirtualPackage, install, solve

    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=Path(scratch, "index")),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=Path(scratch, "packages"), show_progress=False)
