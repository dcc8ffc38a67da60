"""A layer is indexed while it is written, just as it would be if it were read."""

import json
import random
import shutil
from functools import partial
from pathlib import Path

import pytest

from podbake.checks.scan import index
from podbake.core.cache import Cache
from podbake.core.progress import SILENT
from podbake.images import unpacked
from podbake.images.contents import read_manifest
from podbake.images.layout import last_built
from podbake.images.rootfs import held_rootfs, lower_folders
from podbake.images.writer import new_layer
from podbake.resolver.loader import load_profile
from tests.support.profiles import TESSDATA_WAIVER


@pytest.mark.image
@pytest.mark.parametrize("options", [(), ("--static",)])
def test_a_build_reads_no_wheel_back_and_misses_nothing(workshop, tmp_path, monkeypatch, options):
    noise = random.Random(len(options)).randbytes(3 << 20)
    files = {
        "indexed/__init__.py": "import ctypes\nctypes.CDLL(None)\n",
        "indexed/città/" + "long" * 40: "",
        "indexed/large.so": Path(shutil.which("env")).read_bytes() + noise,
        "indexed/model": b"GGUF\3\0\0\0" + noise,
        "indexed/late.txt": "words\n" * 300_000 + "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0dFxu",
        "indexed-1.0.dist-info/entry_points.txt": "[console_scripts]\ngo = indexed:go\n",
    }
    workshop.wheel("indexed", files=files)
    workshop.simple("indexed", more=f'[venv.twin]\nrequirements = ["indexed"]\n{TESSDATA_WAIVER}')
    read, read_layer = [], index.read_layer
    with monkeypatch.context() as patch:
        patch.setattr("podbake.images.layerpool._WORTH_A_POOL", 1 << 40)
        for module in (index, unpacked):
            patch.setattr(module, "read_layer", lambda it: read.append(it) or read_layer(it))
        outcome = workshop.run("build", "app", *options)
    assert "indexed/model is a GGUF model" in outcome.out and "late.txt holds" in outcome.out
    image = last_built(load_profile("app"), workshop.cache)
    (wheel,) = read_manifest(image).venvs["app"].wheels
    (layer,) = (each for each in image.layers if each.digest == wheel.layer)
    assert image.layers[-1] in read and layer not in read
    assert unpacked.is_unpacked(layer, workshop.cache) == (not options)
    written, read_back = (
        index.layer_indexes([layer], cache, SILENT, unpack=False)
        for cache in (workshop.cache, Cache(tmp_path / "other"))
    )
    assert written == read_back and written[0].elves and written[0].loaders


@pytest.mark.image
def test_a_static_build_runs_no_code_and_says_so(workshop):
    workshop.wheel("idle")
    workshop.simple("idle", more=f'probes.fails = "raise SystemExit(1)"\n{TESSDATA_WAIVER}')
    static = workshop.run("build", "app", "--static", "--json")
    assert static.status == 0 and json.loads(static.out)["checks"]["left_out"] == [
        "imports",
        "probes",
    ]
    assert workshop.run("build", "app").status == 1
    both = workshop.run("build", "app", "--static", "--no-check")
    assert both.status == 2 and "Leave one out" in both.err


@pytest.mark.parametrize("mounted", [True, False])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: None,
        lambda path: path.write_text("no!"),
        lambda path: path.chmod(0o600),
        lambda path: path.with_name("extra").touch(),
        Path.unlink,
    ],
)
def test_files_stored_while_they_were_written_are_used_only_if_untouched(tmp_path, mounted, damage):
    cache = Cache(tmp_path)
    with new_layer(cache, watch=partial(index.Indexing, unpack=True)) as writer:
        writer.file("/site/a", b"yes")
        writer.hard_link("/site/twin", "/site/a", 0o644)
    layer = writer.stored.in_cache(cache, "")
    damage(unpacked.store_of(layer, cache) / "tree/site/a")
    with held_rootfs([layer], cache, mounted=mounted) as root:
        site = (lower_folders(root)[0] if mounted else root) / "site"
        found = {path.name: (path.read_text(), path.stat().st_mode) for path in site.iterdir()}
    assert found == dict.fromkeys(["a", "twin"], ("yes", 0o100644))
