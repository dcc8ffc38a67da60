"""A layer is indexed while it is written, just as it would be if it were read."""

import random
import shutil
from pathlib import Path

import pytest

from podbake.checks.scan import index
from podbake.core.cache import Cache
from podbake.core.progress import SILENT
from podbake.images import rootfs
from podbake.images.contents import read_manifest
from podbake.images.layout import last_built
from podbake.resolver.loader import load_profile
from tests.support.profiles import TESSDATA_WAIVER


@pytest.mark.image
def test_a_build_reads_no_wheel_back_and_misses_nothing(workshop, tmp_path, monkeypatch):
    noise = random.Random(1).randbytes(3 << 20)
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
        for module in (index, rootfs):
            patch.setattr(module, "read_layer", lambda it: read.append(it) or read_layer(it))
        outcome = workshop.run("build", "app")
    assert "indexed/model is a GGUF model" in outcome.out and "late.txt holds" in outcome.out
    image = last_built(load_profile("app"), workshop.cache)
    (wheel,) = read_manifest(image).venvs["app"].wheels
    (layer,) = (each for each in image.layers if each.digest == wheel.layer)
    assert image.layers[-1] in read and layer not in read
    written, read_back = (
        index.layer_indexes([layer], cache, SILENT, unpack=False)
        for cache in (workshop.cache, Cache(tmp_path / "other"))
    )
    assert written == read_back and written[0].elves and written[0].loaders
