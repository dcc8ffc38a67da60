"""Released names that podbake itself no longer uses."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import write_atomic
from podbake.core.manifest import DATA_PATH
from podbake.core.platform import AMD64
from podbake.core.progress import Progress
from podbake.images.base.apt import Archives
from podbake.images.base.debian import install_packages
from podbake.images.base.pinned import locked_digest
from podbake.images.base.plan import planned_sets
from podbake.images.image import SYSTEM_PATH, Layer
from podbake.images.launch import Mount
from podbake.images.registry import pull
from podbake.images.writer import recorded_layer
from podbake.resolver.base_lock import BaseLock, describe_base_changes, read_base_lock
from podbake.resolver.profile import Base, Profile

_HOST_FILES = ("/etc/resolv.conf", "/etc/hosts")


def command_line(
    root: Path,
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    mounts: Sequence[Mount] = (),
    network: bool = False,
    user: tuple[int, int] = (0, 0),
    workdir: str = "/",
    as_init: bool = False,
) -> list[str]:
    """The bubblewrap call that runs a command in a read-only root, with an empty /tmp and /cache.

    `env` stands on the command line, where other users can read it. Pass secrets to the process
    itself, and leave `env` out: bubblewrap then hands its own environment on.
    """
    if not shutil.which("bwrap"):
        raise PodbakeError("cannot run inside the image without bubblewrap", "Install it.")
    if network:
        hosts = [Mount(Path(path), path) for path in _HOST_FILES if os.path.exists(path)]
        mounts = [*hosts, *mounts]
    targets = {PurePosixPath(path) for path in ("/proc", "/dev", "/tmp", DATA_PATH)}
    targets |= {PurePosixPath(mount.target) for mount in mounts}
    line = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user"]
    line += ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    line += ["--uid", str(user[0]), "--gid", str(user[1])]
    line += ["--share-net"] if network else []
    line += ["--as-pid-1"] if as_init else []
    line += _image_binds(root, PurePosixPath("/"), targets)
    line += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", DATA_PATH]
    for mount in sorted(mounts, key=lambda mount: len(mount.target)):
        line += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    line += ["--remount-ro", "/", "--chdir", workdir]
    if env is not None:
        line.append("--clearenv")
        for name, value in {"PATH": SYSTEM_PATH, **env}.items():
            line += ["--setenv", name, value]
    return [*line, "--", *command]


def _image_binds(root: Path, folder: PurePosixPath, targets: set[PurePosixPath]) -> list[str]:
    """A mount point cannot be made in a read-only folder, so such a folder is bound in parts."""
    line = []
    for child in sorted((root / folder.relative_to("/")).iterdir()):
        inside = folder / child.name
        if inside in targets:
            continue
        if child.is_symlink():
            line += ["--symlink", os.readlink(child), str(inside)]
        elif child.is_dir() and any(inside in target.parents for target in targets):
            line += ["--dir", str(inside), *_image_binds(root, inside, targets)]
        else:
            line += ["--ro-bind", str(child), str(inside)]
    return line


def lock_base(base: Base, cache: Cache, progress: Progress, *, upgrade: bool = False) -> list[str]:
    """Record the digest that `image` names now, unless one stands. Returns what changed."""
    path = Path(base.lock_path or "")
    with suppress(InputError):
        if not upgrade and locked_digest(base):
            return []
    old = read_base_lock(path) or BaseLock()
    lock = BaseLock(key_of(base.image), pull(str(base.image), cache).digest)
    write_atomic(path, lock.render())
    return describe_base_changes(BaseLock(old.inputs, old.digest), lock)


def debian_layer(
    suite: str, packages: Sequence[str], cache: Cache, progress: Progress, *, refresh: bool = False
) -> Layer:
    """Today's Debian with Python and these packages, as one layer. Cached until refreshed."""
    minimal = next(planned_sets(Profile(Path(), base=Base(suite))))
    asked = [*minimal.asked, "python3", *sorted(packages)]
    if refresh or not (record := cache.recall_whole("bases", key_of(suite, asked))):
        archives = Archives(suite, AMD64, cache, progress)
        pins = archives.resolve(asked, {}).values()
        for pin, causes in archives.fetch(pins).items():
            raise PodbakeError(f"cannot fetch {pin}: {causes[0]}", "Check the network.")
        record = install_packages(pins, (), AMD64, cache, progress)
        cache.remember("bases", key_of(suite, asked), record)
    return recorded_layer(record, cache, "base")
