"""Fetching a git repository at one commit, with the user's own git and its credentials."""

import os
import subprocess
from pathlib import Path

from podbake.core.errors import PodbakeError
from podbake.core.text import redact
from podbake.resolver.origins import Address


def _git(address: Address, folder: Path, *arguments: str) -> str:
    environment = {"GIT_TERMINAL_PROMPT": "0", **os.environ}
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):  # as a git hook has them set
        environment.pop(name, None)
    command = ["git", "-c", "core.autocrlf=false", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", check=False
        )
    except FileNotFoundError:
        raise PodbakeError(f"{address} needs git, which is not installed", "Install it.") from None
    if done.returncode:
        raise PodbakeError(
            f"cannot fetch {address}: {redact(done.stderr.strip())}",
            "Check the address and the revision, and that `git clone` can reach it.",
        )
    return done.stdout.strip()


def check_out(address: Address, revision: str, folder: Path) -> str:
    """Into a new folder, with the tags that its version may come from. Gives the commit."""
    folder.mkdir()
    _git(address, folder, "clone", "--quiet", "--no-checkout", "--", address.url, ".")
    try:
        name = f"{revision}^{{commit}}"
        commit = _git(address, folder, "rev-parse", "--verify", "--end-of-options", name)
    except PodbakeError:  # another branch, or a commit that none holds
        _git(address, folder, "fetch", "--quiet", "--", "origin", revision)
        commit = _git(address, folder, "rev-parse", "FETCH_HEAD^{commit}")
    _git(address, folder, "checkout", "--quiet", "--detach", commit)
    if (folder / ".gitmodules").exists():
        _git(address, folder, "submodule", "update", "--quiet", "--init", "--recursive")
    return commit
