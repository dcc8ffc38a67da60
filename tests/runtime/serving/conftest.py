import pytest

from podbake.runtime.engines.hub import Engines
from podbake.runtime.settings import Settings
from tests.support.engines import descendants


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", autouse=True)
def _no_hub():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture
async def hub(tmp_path, monkeypatch):
    """hub(section={...}): engines and servers that must leave no process once they are closed."""
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path / "home")
    before, made = descendants(), []

    def make(governor=None, **values):
        made.append(Engines(Settings(data=tmp_path / "data", **values), governor))
        return made[-1]

    yield make
    for engines in made:
        await engines.close()
    assert descendants() <= before
