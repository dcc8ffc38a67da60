"""The mechanisms that every part shares."""

import sqlite3
from contextlib import closing

import pytest

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.files import file_lock
from podbake.core.platform import ARM64, Platform, platform_name
from podbake.core.sqlite import DatabaseKind, connect
from podbake.core.torch import cuda_version, gpu_settings
from podbake.images.image import ImageConfig


@pytest.mark.parametrize("name", ["", "file"])
def test_a_lock_is_shared_only_with_sharers(tmp_path, name):
    with file_lock(tmp_path / name, shared=True):
        with file_lock(tmp_path / name, shared=True, wait=False) as held:
            assert held
        with file_lock(tmp_path / name, wait=False) as held:
            assert not held
    with file_lock(tmp_path / name, wait=False) as held:
        assert held


def test_a_record_is_built_again_once_any_of_its_blobs_is_damaged(tmp_path):
    cache, builds = Cache(tmp_path), []

    def build():
        builds.append({"digest": cache.put_blob(b"one"), "blobs": [cache.put_blob(b"two")]})
        return builds[-1]

    record = cache.recall_or_build("things", "key", build)
    assert (cache.recall_or_build("things", "key", build), len(builds)) == (record, 1)
    cache.blob_path(record["blobs"][0]).write_bytes(b"damaged")
    assert (cache.recall_or_build("things", "key", build), len(builds)) == (record, 2)


def test_a_database_is_migrated_whole_or_not_at_all(tmp_path):
    path, first = tmp_path / "db", ["CREATE TABLE one (a)", "INSERT INTO one VALUES (1)"]
    second = ["ALTER TABLE one ADD b DEFAULT 2"]
    connect(path, DatabaseKind("a toy", [first], "")).close()
    with pytest.raises(sqlite3.OperationalError):
        connect(path, DatabaseKind("a toy", [first, [*second, "NONSENSE"]], ""))
    with closing(connect(path, DatabaseKind("a toy", [first, second], ""))) as db:
        assert db.execute("SELECT * FROM one").fetchall() == [(1, 2)]
    with pytest.raises(InputError, match="newer podbake"):
        connect(path, DatabaseKind("a toy", [first], ""))


@pytest.mark.parametrize(
    ("source", "for_gpu", "version"),
    [
        ("__version__ = '2.13.0+cpu'\ncuda: Optional[str] = None\nhip = None", False, None),
        ("cuda: Optional[str] = '13.0'  # built", True, (13, 0)),
        ("cuda = None\nhip: Optional[str] = '6.4'", True, None),
        ("__version__ = '0.28.0+cu130'", True, None),
        ("cuda_version     = 'False'", False, None),
        ("cuda_version     = '12.9'", True, (12, 9)),
    ],
)
def test_a_gpu_build_is_told_from_its_version_module(source, for_gpu, version):
    assert (bool(gpu_settings(source)), cuda_version(source)) == (for_gpu, version)


def test_a_platform_carries_its_architecture_and_patch_release():
    platform = Platform("3.12", "2.36", ARM64, 7)
    assert platform.platform == "aarch64-manylinux_2_36"
    assert platform.markers["python_full_version"] == "3.12.7"
    assert not platform.runs(Platform("3.12", "2.36"))
    assert platform_name({"architecture": "arm64", "variant": "v8"}) == "linux/arm64"
    assert platform_name({"architecture": "amd64", "variant": "v3"}) == "linux/amd64/v3"


def test_a_config_keeps_what_it_read():
    document = {"User": "1", "Env": ["A=b=c"], "ExposedPorts": {"80/tcp": {}}, "WorkingDir": "/x"}
    config = ImageConfig.from_json({**document, "Cmd": None})
    assert (config.environment["A"], config.ports, config.cmd) == ("b=c", ("80/tcp",), ())
    assert ImageConfig.from_json(config.as_json()) == config
