import codecs
import json
import subprocess
from pathlib import Path

import pytest

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.errors import Unavailable
from podbake.runtime.workers.doctr import parse_lines, read_vocabulary
from podbake.runtime.workers.protocol import WorkerError
from tests.support.stamped_pages import stamped, text_page

pytestmark = pytest.mark.anyio

SMALL = {"det_arch": "db_mobilenet_v3_large", "reco_arch": "crnn_mobilenet_v3_small"}
VOCABULARY = "abcdefàèéù"


@pytest.fixture(scope="module")
def venv(engine_venv):
    return engine_venv("doctr")


def test_relative_geometry_becomes_pixels_and_words_become_lines():
    words = [{"value": "la", "confidence": 1.0}, {"value": "città", "confidence": 0.5}]
    lines = [{"geometry": ((0.1, 0.2), (0.5, 0.3)), "words": found} for found in (words, [])]
    export = {"pages": [{"dimensions": (1000, 200), "blocks": [{"lines": lines}]}]}
    assert parse_lines(export) == [{"text": "la città", "bbox": [20, 200, 100, 300], "conf": 0.75}]


@pytest.mark.parametrize("export", [None, {"pages": []}, {"pages": [{"dimensions": (1, 1)}]}])
def test_an_unknown_shape_is_an_error(export):
    with pytest.raises(WorkerError, match="unknown shape"):
        parse_lines(export)


def test_a_vocabulary_is_read_however_it_was_saved(tmp_path):
    path = tmp_path / "vocab.txt"
    for content in (
        "aì b".encode(),
        codecs.BOM_UTF8 + "aì b\r\n".encode(),
        "a\nì\n \nb\n".encode("utf-16"),
    ):
        path.write_bytes(content)
        assert read_vocabulary(path) == "aì b"
    for content in ("aì b".encode("latin-1"), b"\n", "ab".encode("utf-16-le")):
        path.write_bytes(content)
        with pytest.raises(WorkerError, match=r"vocab\.txt"):
            read_vocabulary(path)


@pytest.mark.slow
async def test_mounted_weights_give_what_doctr_itself_reads(hub, venv, tmp_path, no_network):
    bitmap, _ = stamped(text_page(1), 1)
    bitmap.save(tmp_path / "page.png")
    script = Path(__file__).with_name("doctr_reference.py")
    command = [venv / "bin/python", "-I", script, tmp_path / "page.png", tmp_path, VOCABULARY]
    subprocess.run(command, check=True)
    reference = json.loads((tmp_path / "reference.json").read_text())
    assert len({line["text"] for line in reference}) > 2
    (tmp_path / "vocab.txt").write_text(VOCABULARY, encoding="utf-8")

    # As many instances as it takes to leave each one thread, as the reference had.
    engines = hub(doctr={"venv": venv, "models": tmp_path, "instances": 64, **SMALL})
    page = await engines.get("doctr").read(bitmap, 0, PageOptions(lang="it"))
    lines = sorted(page.lines, key=lambda line: line.bbox)
    reference.sort(key=lambda line: line["box"])
    assert [line.text for line in lines] == [line["text"] for line in reference]
    for line, expected in zip(lines, reference, strict=True):
        edges = zip(expected["box"], bitmap.size * 2, strict=True)
        assert line.bbox == pytest.approx([edge * side for edge, side in edges], abs=0.1)
    assert "cannot write ì, ò" in page.meta["warnings"][0]
    assert not no_network


@pytest.mark.slow
async def test_missing_weights_say_where_to_put_them(hub, venv, tmp_path, no_network):
    engine = hub(doctr={"venv": venv, **SMALL}).get("doctr")
    with pytest.raises(Unavailable, match="no weights for db_mobilenet_v3_large") as missing:
        await engine.read(text_page(1), 0, PageOptions())
    assert f"{tmp_path}/data/models/doctr/det.pt" in missing.value.hint
    assert no_network
