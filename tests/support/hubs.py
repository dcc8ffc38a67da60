"""Fixtures for tests that start engines. A conftest, or a test module, imports them."""

import pytest

from podbake.runtime.engines.hub import Engines
from podbake.runtime.settings import Settings
from tests.support.engines import descendants, started_since


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def no_process_left():
    before = descendants()
    yield
    assert not (left := started_since(before)), f"processes were left: {left}"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """settings(section={...}), with an empty data folder and home folder."""
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path / "home")
    return lambda **values: Settings(data=tmp_path / "data", **values)


@pytest.fixture
async def hub(settings, no_process_left):
    """hub(section={...}): engines that must leave no process once they are closed."""
    made = []

    def make(governor=None, **values):
        made.append(Engines(settings(**values), governor))
        return made[-1]

    yield make
    for engines in made:
        await engines.close()


@pytest.fixture(scope="module")
def offline_hub():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield
