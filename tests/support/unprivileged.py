"""Running a command as an ordinary user with subordinate ids, without changing this host."""

import os
import shlex
import sys
from pathlib import Path

from tests.support import ROOT

UID = 65534  # "nobody", whom every Debian has


def as_another_user(command, folder, *, subordinate_ids=True):
    """The command for root to run. `folder` is given to that user, and is its home.

    In a mount namespace of its own, folders that only root may enter show just what it needs.
    """
    (ids := folder / "subordinate-ids").write_text(f"{UID}:200000:65536\n" * subordinate_ids)
    needed = {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, ROOT, folder)}
    closed = {
        parent
        for path in needed
        for parent in (path, *path.parents)
        if not parent.stat().st_mode & 0o001 and parent != folder
    }
    quoted = [shlex.quote(str(path)) for path in sorted(needed)]
    lines = [f"chown -R {UID}:{UID} {shlex.quote(str(folder))}"]
    lines += [f"mount --bind {shlex.quote(str(ids))} /etc/sub{kind}" for kind in ("uid", "gid")]
    lines += [f"exec {3 + number}<{path}" for number, path in enumerate(quoted)]
    tops = (each for each in closed if closed.isdisjoint(each.parents))
    lines += [f"mount -t tmpfs -o mode=755 tmpfs {shlex.quote(str(top))}" for top in tops]
    for number, path in enumerate(quoted):
        lines += [f"mkdir -p {path}", f"mount -c --bind /proc/self/fd/{3 + number} {path}"]
    lines += ['cd "$PWD"', f'exec setpriv --reuid={UID} --regid={UID} --clear-groups "$@"']
    home = ["env", f"HOME={folder}", f"TMPDIR={folder}"]
    return ["unshare", "-m", "sh", "-ec", "\n".join(lines), "sh", *home, *map(os.fspath, command)]
