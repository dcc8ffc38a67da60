"""A build that the disk cannot hold is refused before it fills it."""

import shutil
from types import SimpleNamespace

import pytest

from tests.support.index import package_index
from tests.support.profiles import TESSDATA_WAIVER


@pytest.mark.image
def test_too_little_room_is_refused_before_the_download_and_the_bake(workshop, monkeypatch):
    size = workshop.wheel("roomy").stat().st_size

    def build(free, *options):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
        return workshop.run("build", "app", *options)

    with package_index(workshop.folder / "wheels") as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        path = workshop.simple("roomy", more=TESSDATA_WAIVER) / "profile.toml"
        path.write_text(path.read_text().partition("no-index = true")[2])
        assert workshop.run("lock", "app").status == 0
        index.requests.clear()
        refused = build(3 * size)
        assert refused.status == 1 and "the venv app takes about" in refused.err
        assert "PODBAKE_CACHE" in refused.err
        assert not [path for path, _ in index.requests if path.startswith("/files")]
        assert build(2 * size, "--no-check").status == 0
        path.write_text(path.read_text().replace("[venv.app]", '[venv.app]\nprune = ["roomy"]'))
        assert "baking the wheels takes about" in build(2 * size).err
        assert build(2 * size, "--static").status == 0
