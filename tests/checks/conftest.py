import pytest

from tests.checks.handmade import Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PODBAKE_CACHE", str(tmp_path / "cache"))
    return Bench(tmp_path)
