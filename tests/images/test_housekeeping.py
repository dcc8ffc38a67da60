import json
import os
import threading
from pathlib import Path

import pytest

from benchmarks.build.workspace import Workspace, write_pins
from podbake.core.cache import key_of
from podbake.core.errors import InputError
from podbake.core.manifest import MANIFEST_PATH
from podbake.core.progress import SILENT, Progress
from podbake.images import housekeeping
from podbake.images.bake.copied import copied_layer
from podbake.images.contents import read_manifest
from podbake.images.downloads import keep_with
from podbake.images.layout import record_build
from podbake.images.registry import fetch_layers, pull, push
from podbake.resolver.lock import Pin
from podbake.resolver.profile import CopiedFile, Profile, Venv
from podbake.resolver.wheels import WheelStore
from tests.images.samples import image_of, keep_blobs, new_tars, tars_of
from tests.support import layers, podbake
from tests.support.handmade import Wheel, handmade

pytestmark = pytest.mark.usefixtures("loopback_only")


def files_in(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def test_only_what_podbake_made_is_removed(cache, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("theirs")
    theirs = [
        "notes.txt",
        "tmp/tmpabcdefgh/draft",
        "images/holiday-0123abcd/index.json",
        "blobs/sha256/README",
        "records/2026/march.csv",
        "rootfs/roots/mine/file",
        "wheels/private-1.0-py3-none-any.whl",
        "locks/door",
    ]
    for name in theirs:
        (cache.root / name).parent.mkdir(parents=True, exist_ok=True)
        (cache.root / name).write_text("theirs")
    (cache.root / "rootfs/roots" / key_of("link")).symlink_to(outside)
    before = files_in(cache.root)

    cache.remember("layers", key_of(1), {"digest": cache.put_blob(b"layer")})
    (root := cache.root / "rootfs/roots" / key_of(2)).mkdir()
    (root / "etc").symlink_to(outside)
    (cache.root / "tmp/podbake-abc_1234").mkdir()
    (cache.root / "blobs/sha256/.0123456789abcdef.partial").touch()

    assert len(housekeeping.prune(cache, everything=True)) == 5
    assert files_in(cache.root) - {cache.root / "locks/use"} == before
    assert (outside / "kept").exists()


def test_a_cache_that_is_also_a_layout_is_left_alone(cache):
    digest = cache.put_blob(b"layer")
    (cache.root / "oci-layout").touch()
    with pytest.raises(InputError, match="also an OCI layout"):
        housekeeping.prune(cache)
    assert cache.has_blob(digest)


def test_a_file_with_two_names_counts_once(cache):
    folders = [cache.root / "rootfs" / name / key_of(name) for name in ("layers", "roots")]
    for folder in folders:
        folder.mkdir(parents=True)
    (folders[0] / "0").write_bytes(bytes(1000))
    os.link(folders[0] / "0", folders[1] / "file")
    assert sum(item.size for item in housekeeping.survey(cache)) == 1000


def test_a_stage_stays_with_the_build_that_copied_from_it(cache, tmp_path):
    wheel = Wheel("tool")
    stage = handmade({"app": [wheel]}, extra=[{"dist/app.js": "bundled"}])
    made = [cache.put_blob(layer.open().read()) for layer in stage.layers]
    package, unused = cache.put_blob(b"a Debian package"), cache.put_blob(b"an old layer")
    keep_with(stage.layers[0], [package[7:]], cache)
    (fetched := cache.root / "wheels/blobs/sha256" / wheel.sha256).parent.mkdir(parents=True)
    fetched.touch()
    profile = Profile(tmp_path / "profile.toml")
    entry = CopiedFile(Path("/dist"), "/static", stage=profile)
    copied = copied_layer(profile, [entry], {0: stage}, stage.layers[:1], False, cache, SILENT)
    record_build(layers.image_of([copied]), profile, cache, "app:latest")
    housekeeping.prune(cache)
    assert all(map(cache.has_blob, [*made, package])) and fetched.exists()
    assert not cache.has_blob(unused)


def test_the_source_of_a_compiled_wheel_stays_for_a_build_without_network(cache, tmp_path):
    store, profile = WheelStore(cache), Profile(tmp_path / "profile.toml")
    target = Venv("app", profile.path).target
    used, unused = (
        Pin(name, "1.0", frozenset([store.cache.put_blob(name.encode())[7:]]))
        for name in ("used", "unused")
    )
    for pin in (used, unused):
        store.choose(pin, target, f"{pin.name}-1.0.tar.gz", *pin.hashes)
    manifest = json.loads(read_manifest(handmade({"app": [Wheel("used")]})).model_dump_json())
    [manifest["venvs"]["app"]["wheels"][0]["source"]] = used.hashes
    top = layers.layer_of({MANIFEST_PATH: json.dumps(manifest)})
    cache.put_blob(top.open().read())
    record_build(layers.image_of([top]), profile, cache, "app:latest")
    housekeeping.prune(cache)
    assert [bool(store.get(pin, target, sdist=True)) for pin in (used, unused)] == [True, False]


def test_no_cache_is_an_empty_one(cache):
    env = {"PODBAKE_CACHE": cache.root}
    assert json.loads(podbake("cache", "info", "--json", env=env).stdout)["bytes"] == 0
    assert housekeeping.prune(cache) == []
    assert not cache.root.exists()


def test_pruning_waits_for_a_build(cache):
    class Waiting(Progress, threading.Event):
        def note(self, message):
            self.set()

    waiting, digest = Waiting(), cache.put_blob(b"layer")
    pruning = threading.Thread(target=housekeeping.prune, args=(cache, waiting))
    with cache.lock("use", shared=True):
        pruning.start()
        assert waiting.wait(60)
        assert cache.has_blob(digest)
    pruning.join()
    assert not cache.has_blob(digest)


@pytest.mark.image
def test_a_frozen_base_stays_whole_while_a_build_stands_on_it(relay, name, cache, other_cache):
    tars = new_tars(3)
    digests = [push(image_of(part), name, other_cache).digest for part in (tars[:2], new_tars(1))]
    for digest in digests:
        fetch_layers(pull(f"{name}@{digest}", cache))
    record_build(keep_blobs(image_of(tars), cache), Profile(cache.root / "a/b"), cache, "a:latest")

    housekeeping.prune(cache)
    relay.requests.clear()
    assert tars_of(pull(f"{name}@{digests[0]}", cache)) == tars[:2]
    assert not relay.requests
    assert not cache.has_blob(digests[1])


@pytest.mark.image
def test_the_last_build_survives_and_needs_nothing_from_outside(tmp_path):
    workspace = Workspace(tmp_path / "work")
    venvs = workspace.warm(profile := workspace.generated_profile(3))
    cache, env = workspace.cache, {"PODBAKE_CACHE": workspace.cache.root}

    def run(*arguments):
        done = podbake(*arguments, "--json", env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    run("build", profile, "--no-check")
    old, old_wheel = workspace.last_built(profile), venvs["venv0"][1]
    write_pins(profile, {"venv0": [workspace.bump(old_wheel)]})
    digest = run("build", profile, "--no-check")["digest"]
    kept = workspace.last_built(profile).layers

    promised = run("cache", "info")["prunable_bytes"]
    assert run("cache", "prune")["bytes"] == promised > 0
    assert not old_wheel.path.exists()
    assert [cache.has_blob(one.digest) for one in old.layers] == [one in kept for one in old.layers]

    for wheel in workspace.wheelhouse.iterdir():
        wheel.unlink()
    blobs = files_in(cache.root / "blobs")
    assert run("build", profile, "--no-check")["digest"] == digest
    assert files_in(cache.root / "blobs") == blobs

    run("cache", "prune", "--all")
    assert {path.parent.name for path in files_in(cache.root)} == {"locks"}
