"""Run a command so that it finds CPU torch, even where PyTorch's index is out of reach.

usage: with_cpu_torch.py PROFILE COMMAND...
"""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.core.text import redact
from podbake.resolver.download import Downloader
from podbake.resolver.loader import load_profile
from podbake.resolver.lock import read_lock
from podbake.resolver.profile import Venv
from podbake.resolver.sources import user_sources
from podbake.resolver.torch import cpu_index
from podbake.resolver.wheels import WheelStore

SCRIPTS = Path(__file__).resolve().parent
WHEELHOUSE = SCRIPTS.parent / ".wheelhouse"


def lacks_torchvision(venv: Venv) -> bool:
    if venv.torch != "cpu" or not venv.lock_path.exists():
        return venv.torch == "cpu"
    pin = read_lock(venv.lock_path).pins.get("torchvision")
    return pin is not None and not WheelStore(Cache.default()).get(pin, venv.target)


def fall_back(profile: str) -> None:
    if not any(map(lacks_torchvision, load_profile(profile).venvs.values())):
        return
    sources = user_sources()
    with closing(Downloader(sources)) as downloader:
        if downloader.reaches(f"{cpu_index()}/torch/"):
            return
    print(
        f"{redact(cpu_index())} is out of reach. Falling back on PIP_FIND_LINKS for torch, and on "
        "a torchvision wheel rebuilt from conda-forge's.",
        file=sys.stderr,
    )
    wheels = sources.with_links([str(WHEELHOUSE)]).local_wheels()
    if not any(wheel.match("torchvision-*+cpu-*") for wheel in wheels):
        rebuild = [sys.executable, str(SCRIPTS / "cpu_torchvision.py"), str(WHEELHOUSE)]
        if subprocess.run(rebuild, stdout=sys.stderr).returncode:
            sys.exit(1)


def main(profile: str, *command: str) -> None:
    try:
        fall_back(profile)
    except PodbakeError as error:
        print(f"error: {error.message}\nhint: {error.hint}", file=sys.stderr)
        sys.exit(error.exit_status)
    if WHEELHOUSE.is_dir():
        links = (*user_sources().find_links, str(WHEELHOUSE))
        addresses = (link if "://" in link else Path(link).as_uri() for link in links)
        os.environ["PIP_FIND_LINKS"] = " ".join(addresses)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
