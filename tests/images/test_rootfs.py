import io
import os
import stat
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.images import contents, layerpool, sandbox, unpacked
from podbake.images.contents import LayerError, read_layer, read_manifest
from podbake.images.image import Layer, digest_of
from podbake.images.rootfs import KEPT_ROOTS, held_rootfs, lower_folders, rootfs, tree_of
from tests.support import CASES, EXPECTED
from tests.support.handmade import handmade, shell_base
from tests.support.layers import file, folder, hardlink, image_of, layer_of, symlink, tar_of


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def files_of(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


def test_whiteouts_hide_what_lies_below(cache):
    case = EXPECTED["layers"]["whiteouts"]
    root = rootfs([layer_of((CASES / name).read_bytes()) for name in case["layers"]], cache)
    assert files_of(root) == case["visible_files"]


def test_modes_times_links_and_names_are_kept(cache):
    name = "usr/" + "città" * 30
    entries = {
        "tmp": folder(0o1777),
        name: file(b"x", 0o4755),
        "usr/twin": hardlink(name),
        "bin": symlink("/usr"),
    }
    root = rootfs([layer_of(entries), layer_of({"bin/new": "through the link"})], cache)
    assert stat.S_IMODE((root / "tmp").stat().st_mode) == 0o1777
    assert stat.S_IMODE((root / name).stat().st_mode) == 0o755
    assert (root / name).stat().st_mtime == (root / "tmp").stat().st_mtime == 1000
    assert (root / name).samefile(root / "usr/twin")
    assert os.readlink(root / "bin") == "/usr"
    assert (root / "usr/new").read_text() == "through the link"


def test_a_file_replaces_a_folder_and_the_reverse(cache):
    layers = [layer_of({"a/old": "1", "b": "2"}), layer_of({"a": "3", "b": folder(), "b/new": "4"})]
    assert files_of(rootfs(layers, cache)) == ["a", "b/new"]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (lambda out: [{"../../../../../outside/x": "x"}], "outside its root"),
        (lambda out: [{"door": symlink(out), "door/x": "x"}], "no folder inside"),
        (lambda out: [{"door": symlink(out)}, {"door/x": "x"}], "no folder inside"),
        (lambda out: [{"a/door": symlink("../../outside")}], "outside its root"),
        (lambda out: [{"x": hardlink(f"{out}/kept")}], "no file inside"),
        (lambda out: [{"x": hardlink("../outside/kept")}], "outside its root"),
        (lambda out: [{"door": symlink(out), "x": hardlink("door/kept")}], "no file inside"),
        (lambda out: [{"a": symlink("b"), "b": symlink("a"), "a/x": "x"}], "no folder inside"),
        (lambda out: [{"a": "x", "a/b": "x"}], "no folder inside"),
        (lambda out: [{"a/" * 3000: "x"}], "past the limit"),
    ],
)
def test_a_layer_that_reaches_out_is_refused(tmp_path, cache, entries, cause):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("mine")
    with pytest.raises(LayerError, match=cause):
        rootfs([layer_of(each) for each in entries(str(outside))], cache)
    assert sorted(os.listdir(tmp_path)) == ["cache", "outside"]
    assert os.listdir(outside) == ["kept"] and (outside / "kept").stat().st_nlink == 1
    assert os.listdir(cache.root / "rootfs/roots") == []


def test_a_whiteout_through_a_link_deletes_nothing_outside(tmp_path, cache):
    (tmp_path / "kept").write_text("mine")
    rootfs([layer_of({"door": symlink(str(tmp_path))}), layer_of({"door/.wh.kept": ""})], cache)
    assert (tmp_path / "kept").exists()


SOUND = layer_of({"a": "x" * 2000})


def huge_file():
    member = tarfile.TarInfo("huge")
    member.size = 1 << 32
    return layer_of(member.tobuf())


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (replace(SOUND, digest=digest_of(b"other")), "its digest is"),
        (replace(SOUND, diff_id=digest_of(b"other")), "its unpacked digest is"),
        (replace(SOUND, size=SOUND.size - 1), "larger than its stated"),
        (replace(SOUND, size=SOUND.size + 1), "not its stated"),
        (replace(SOUND, open=lambda: io.BytesIO(SOUND.open().read()[:-30])), "ended before"),
        (replace(SOUND, open=lambda: io.BytesIO(b"\x28\xb5\x2f\xfd")), "ended before"),
        (layer_of(tar_of({"a": "x" * 2000})[:1000]), "ends inside a file"),
        (layer_of(tar_of({"a": "x"}) + tar_of({"hidden": "x"})), "after its end"),
        (layer_of(tar_of({"a": "x"})[:1024] + b"?" * 512), "damaged header"),
        (huge_file(), "past the limit"),
    ],
)
def test_a_damaged_layer_is_refused_and_not_kept(cache, layer, cause):
    with pytest.raises(LayerError, match=cause):
        rootfs([layer], cache)
    assert not list(cache.root.glob("rootfs/*/*"))


def test_limits_on_entries_and_unpacked_bytes(monkeypatch):
    monkeypatch.setattr(contents, "MAX_ENTRIES", 2)
    with pytest.raises(LayerError, match="2 entries"):
        list(read_layer(layer_of(dict.fromkeys("abc", ""))))
    monkeypatch.setattr(contents, "MAX_LAYER_BYTES", 30_000)
    with pytest.raises(LayerError, match="unpacks past"):
        list(read_layer(layer_of(dict.fromkeys("ab", "x" * 20_000))))


def test_plain_and_empty_layers_are_read():
    tar = tar_of({"./a": "x"})
    plain = Layer(digest_of(tar), len(tar), digest_of(tar), lambda: io.BytesIO(tar))
    assert [(entry.path, content.read(9)) for entry, content in read_layer(plain)] == [("/a", b"x")]
    assert list(read_layer(layer_of({}))) == []


def test_an_image_without_a_manifest_is_named():
    with pytest.raises(InputError, match="test image: it has no"):
        read_manifest(image_of([SOUND]))


def test_a_manifest_is_remembered_by_its_layer(cache):
    first, other = handmade({}), handmade({}, profile="other")
    closed = replace(first, layers=(replace(first.layers[-1], open=None),))
    names = [read_manifest(image, cache).profile for image in (first, other, closed)]
    assert names == ["demo", "other", "demo"]


def test_a_layer_is_read_once_for_every_root(cache):
    first = rootfs([SOUND], cache)
    second = rootfs([replace(SOUND, open=None), layer_of({"b": "y"})], cache)
    assert (first / "a").samefile(second / "a")


@pytest.mark.parametrize(
    "damage",
    [
        lambda root: (root / "a").write_text("y" * 2000),
        lambda root: (root / "a").unlink(),
        lambda root: (root / "a").chmod(0o600),
        lambda root: (root / "extra").write_text("y"),
    ],
)
def test_a_damaged_root_is_made_again(cache, damage):
    damage(rootfs([SOUND], cache))
    root = rootfs([SOUND], cache)
    assert files_of(root) == ["a"] and (root / "a").read_text() == "x" * 2000
    assert stat.S_IMODE((root / "a").stat().st_mode) == 0o644


def test_an_interrupted_unpack_leaves_nothing_behind(cache):
    class Interrupted(io.BytesIO):
        def read(self, size):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rootfs([replace(SOUND, open=Interrupted)], cache)
    assert not list(cache.root.glob("tmp/*"))
    assert files_of(rootfs([SOUND], cache)) == ["a"]


def test_builds_at_once_share_one_root(cache):
    layers = [layer_of({f"{name}/{number}": "x" for number in range(20)}) for name in "ab"]
    with ThreadPoolExecutor(4) as pool:
        (root,) = set(pool.map(lambda _: rootfs(layers, cache), range(4)))
    assert len(files_of(root)) == 40


@pytest.mark.parametrize("forks", [True, False])
def test_large_layers_go_through_the_pool_and_errors_come_back(cache, monkeypatch, forks):
    monkeypatch.setattr(layerpool, "_may_fork", lambda: forks)
    large = layer_of({"large": os.urandom(5 << 20)})
    assert files_of(rootfs([large, SOUND], cache)) == ["a", "large"]
    with pytest.raises(LayerError, match="unpacked digest") as caught:
        rootfs([replace(large, diff_id=SOUND.diff_id), layer_of({"b": "y"})], cache)
    assert caught.value.hint


def test_few_roots_are_kept_but_none_in_use_is_dropped(cache):
    with held_rootfs([SOUND], cache) as held:
        for number in range(KEPT_ROOTS + 3):
            with held_rootfs([layer_of({"n": str(number)})], cache):
                pass
        assert files_of(held) == ["a"]
    assert len(os.listdir(cache.root / "rootfs/roots")) == KEPT_ROOTS + 1
    assert len(os.listdir(cache.root / "rootfs/layers")) == KEPT_ROOTS + 1


def wheel_like(**files):
    return layer_of({"site": folder(), **{f"site/{name}": it for name, it in files.items()}})


SHOW = "for f in /site/* /site/*/*; do if [ -f $f ]; then read -r x < $f; echo $f $x; fi; done"
UPPER = {
    "adds": ({"site": folder(), "site/c": "3"}, 3),
    "replaces": ({"site/a": "3"}, 2),
    "deletes": ({"site/.wh.a": ""}, 1),
    "empties": ({"site/.wh..wh..opq": "", "site/a": "3"}, 0),
    "turns_a_file_into_a_folder": ({"site": folder(), "site/a": folder(), "site/a/x": "3"}, 2),
    "turns_the_folder_into_a_link": ({"real/a": "3", "site": symlink("real")}, 0),
    "links_to_a_lower_file": ({"site/c": hardlink("site/a")}, 0),
    "closes_the_folder": ({"site": folder(0o700)}, 0),
}


@pytest.mark.image
@pytest.mark.parametrize(("upper", "mounts"), UPPER.values(), ids=UPPER)
def test_mounted_layers_show_what_merged_ones_do(cache, upper, mounts):
    base = layer_of({**shell_base(), "site/a": "0", "site/z": "0"})
    wheels = [wheel_like(a="1", twin=hardlink("site/a")), wheel_like(b="2")]
    seen = []
    for mounted in (False, True):
        with held_rootfs([base, *wheels, layer_of(upper)], cache, mounted=mounted) as root:
            seen.append(sandbox.run(root, sandbox.Job(["/bin/sh", "-c", SHOW])))
            assert len(lower_folders(root)) == mounts * mounted
    assert seen[0] == seen[1] and seen[0].status == 0 and "/site/" in seen[0].output


@pytest.mark.parametrize("damage", [lambda path: path.write_text("no"), os.unlink])
def test_a_damaged_layer_is_not_mounted_but_made_again(cache, damage):
    layers = [SOUND, wheel_like(a="1")]
    with held_rootfs(layers, cache, mounted=True) as root:
        damage(lower_folders(root)[0] / "site/a")
    with held_rootfs(layers, cache, mounted=True) as root:
        assert (lower_folders(root)[0] / "site/a").read_text() == "1"


def test_a_layer_whose_list_is_lost_is_not_laid_out_as_empty(cache):
    layer = wheel_like(a="1")
    unpacked.unpack(layer, cache)
    (cache.root / "records/unpacked" / unpacked.store_key(layer)).unlink()
    with pytest.raises(PodbakeError, match="lost the list of files"):
        unpacked.lay_out(layer, cache)
    with held_rootfs([SOUND, layer], cache, mounted=True) as root:
        assert (lower_folders(root)[0] / "site/a").read_text() == "1"


def test_a_layer_whose_list_is_lost_is_not_left_out_of_the_tree(cache, monkeypatch):
    monkeypatch.setattr(Cache, "remember", lambda *_: None)
    with pytest.raises(PodbakeError, match="lost the list of files"):
        tree_of([wheel_like(a="1")], cache)
