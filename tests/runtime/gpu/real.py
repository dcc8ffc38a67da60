"""For the tests of `make check-gpu`. They take the host's own settings, as `podbake serve` does.

Surya's licence is for whoever runs them to accept, with PODBAKE_SURYA_ACCEPT_LICENSE.
"""

from contextlib import asynccontextmanager

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.hub import Engines
from podbake.runtime.settings import load_settings
from podbake.runtime.venvs import find_venv
from tests.support import podbake
from tests.support.engines import character_errors, clean_page, descendants, started_since

# No built-in profile has Paddle's GPU build: PODBAKE_PADDLE_VENV names one, or it uses the CPU.
PROFILES = {"vllm": "vllm", "surya": "ocr", "doctr": "vllm-ocr", "paddle": "ocr"}


def succeed(*arguments):
    done = podbake(*arguments)
    assert done.returncode == 0, done.stderr


def require_venvs(*names):
    for name in names:
        if not find_venv(name, load_settings()):
            succeed("venv", PROFILES[name], name)


@asynccontextmanager
async def running(**settings):
    before = descendants()
    engines = Engines(load_settings(settings))
    try:
        yield engines
    finally:
        await engines.close()
    assert not (left := started_since(before)), f"processes were left: {left}"


async def read(engines, name, **options):
    return await engines.get(name).read(clean_page(), 0, PageOptions(**options))


def errors(page):
    lines = (line.strip("#* ") for line in page.text.split("\n"))
    return character_errors("\n".join(filter(None, lines)))


def server_pid(engines, name):
    return engines.describe()["engines"][name]["server"]["pid"]
