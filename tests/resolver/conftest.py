import shutil

import pytest

from tests.support.index import package_index
from tests.support.projects import setuptools_wheel


@pytest.fixture
def index(desk, monkeypatch):
    """The default index of pip and uv alike, which serves the desk's wheels."""
    (desk.folder / "wheels").mkdir(exist_ok=True)
    with package_index(desk.folder / "wheels") as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        yield server


@pytest.fixture(scope="session")
def _setuptools():
    return setuptools_wheel()


@pytest.fixture
def setuptools(_setuptools, index):
    shutil.copy(_setuptools, index.folder)
