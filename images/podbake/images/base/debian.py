"""A minimal Debian as one layer."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.platform import AMD64
from podbake.core.progress import Progress
from podbake.core.text import redact
from podbake.images.image import Layer
from podbake.images.writer import MTIME, StoredLayer, new_layer

_ALWAYS = ("ca-certificates", "python3")
_PATH_RULES = (
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/man/*",
    "path-include=/usr/share/man/man[1-9]",
)
# What would tell of the build host, or differ between two runs.
_FORGET = (
    'cd "$1" && rm -rf etc/hostname etc/resolv.conf etc/apt/sources.list etc/apt/sources.list.d/*'
    " etc/apt/apt.conf.d/99mmdebstrap var/cache/fontconfig/* var/log/*.log"
    " && touch etc/hostname etc/resolv.conf"
)
_NO_BOOTSTRAP_HINT = (
    "Install mmdebstrap (and uidmap, unless you are root), or set `image` under [base]. "
    "With Docker, `make image` builds in a Debian container."
)


def _command(suite: str, packages: Sequence[str]) -> list[str]:
    command = ["mmdebstrap", "--variant=minbase", f"--architectures={AMD64.name}", "--format=tar"]
    command += ["--skip=output/dev", f"--include={','.join(packages)}"]
    command += [*(f"--dpkgopt={rule}" for rule in _PATH_RULES), f"--customize-hook={_FORGET}"]
    return [*command, suite, "-", *os.environ.get("PODBAKE_DEBIAN_MIRROR", "").split()]


def _failure(log: str) -> PodbakeError:
    lines = redact(log).splitlines()
    if unknown := [
        line for line in lines if "locate package" in line or "no installation c" in line
    ]:
        return InputError(
            "\n".join(["Debian has no such package:", *unknown]),
            "Correct `packages` in the profile.",
        )
    return PodbakeError(
        "\n".join(["mmdebstrap failed:", *lines[-12:]]),
        f"PODBAKE_DEBIAN_MIRROR names another mirror. {_NO_BOOTSTRAP_HINT}",
    )


def _bootstrap(suite: str, packages: Sequence[str], cache: Cache) -> StoredLayer:
    if not sys.platform.startswith("linux") or not shutil.which("mmdebstrap"):
        raise PodbakeError("a Debian base needs mmdebstrap, which is missing", _NO_BOOTSTRAP_HINT)
    # Nothing else of the caller's environment may shape the base.
    passed = ("PATH", "HOME", "TMPDIR", "http_proxy", "https_proxy", "no_proxy")
    environment = {name: os.environ[name] for name in passed if name in os.environ}
    environment |= {"SOURCE_DATE_EPOCH": str(MTIME), "LC_ALL": "C.UTF-8", "TZ": "UTC"}
    with (
        cache.scratch() as scratch,
        (scratch / "log").open("w+", errors="replace") as log,
        new_layer(cache, end_archive=False) as writer,
    ):
        with subprocess.Popen(
            _command(suite, packages),
            env=environment,
            umask=0o022,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process:
            while process.stdout and (chunk := process.stdout.read(1 << 20)):
                writer.write(chunk)
        if process.returncode:
            log.seek(0)
            raise _failure(log.read())
    return writer.stored


def debian_layer(
    suite: str, packages: Sequence[str], cache: Cache, progress: Progress, *, refresh: bool = False
) -> Layer:
    """Cached until refreshed, as Debian's packages move."""
    wanted = sorted({*_ALWAYS, *packages})
    key = key_of(suite, wanted, _PATH_RULES, _FORGET)
    with cache.lock(f"base-{key}"):
        record = None if refresh else cache.recall_whole("bases", key)
        if not record:
            with progress.step(f"Bootstrapping Debian {suite}"):
                record = vars(_bootstrap(suite, wanted, cache))
            cache.remember("bases", key, record)
    return StoredLayer(**record).in_cache(cache, "base")
