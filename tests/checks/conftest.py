import pytest

from podbake.cli.main import run
from tests.checks.handmade import Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PODBAKE_CACHE", str(tmp_path / "cache"))
    return Bench(tmp_path)


@pytest.fixture
def command(bench, capsys):
    """Runs podbake in the bench. Returns its status, and its stdout or else its stderr."""

    def call(*arguments):
        status = run([str(each) for each in arguments])
        captured = capsys.readouterr()
        return status, captured.out or captured.err

    return call
