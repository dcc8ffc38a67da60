"""What the release stored opens whole. `record.py` had the release write stored/."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from podbake.core.files import sha256_of
from podbake.core.manifest import parse_manifest
from podbake.fleet.state import Mode
from podbake.fleet.status import report
from podbake.fleet.store import Store
from podbake.resolver.loader import load_profile
from podbake.runtime.batch.catalog import Catalog
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.outputs import remove_outputs
from podbake.runtime.batch.queue import WorkQueue, open_database
from podbake.runtime.extraction.store import SchemaStore
from podbake.runtime.settings import SettingsStore
from tests.support.batch import Batch, write_scan

STORED = Path(__file__).with_name("stored")


def stored_json(name):
    return json.loads((STORED / name).read_bytes())


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def restore(dump, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript((STORED / dump).read_text(encoding="utf-8"))
    return path


def known_part(now, then):
    """`now` without the keys that have been added since, at any depth."""
    if isinstance(then, dict):
        return {key: known_part(now[key], then[key]) for key in then}
    if isinstance(then, list):
        return [known_part(*pair) for pair in zip(now, then, strict=True)]
    return now


@pytest.fixture
def profiles(desk):
    return shutil.copytree(STORED / "profiles", desk.folder / "profiles")


def test_a_profile_keeps_its_meaning(profiles):
    shop = load_profile(profiles / "shop")
    assert (shop.description, shop.max_size) == ("A shop", 10**9)
    assert [one.name for one in shop.chain] == ["lite", "shop"]
    assert (shop.env["PRICE"], shop.labels["team"]) == ("$5 ${EACH}", "shop")
    assert (shop.user, shop.workdir, shop.cmd) == ("10002:10002", "/srv", ("-m", "till"))
    assert shop.entrypoint == ("/opt/podbake/venvs/shop/bin/python",)
    assert [one.destination for one in shop.files] == ["/srv/requirements.txt"]
    assert "Samples" in [waiver.reason for waiver in shop.waivers]
    venv = shop.venvs["shop"]
    assert (venv.exclude, venv.prune, venv.imports) == (("receipts",), ("till/tests",), ("till",))
    assert (venv.torch, venv.max_size, list(venv.probes)) == ("cpu", 10**6, ["adds"])
    assert not shop.venvs["later"].bake


def test_locks_are_still_current_and_are_left_alone(desk, profiles):
    for options in (["--check"], []):
        result = desk.run("lock", "shop", "pinned", *options)
        assert result.status == 0, result.out + result.err
    assert contents(profiles) == contents(STORED / "profiles")


@pytest.mark.parametrize("lock", ["shop/shop", "shop/later", "pinned/app", "pinned/base"])
def test_each_lock_is_current_by_its_inputs(desk, profiles, lock):
    path = profiles / f"{lock}.lock"
    path.write_text(path.read_text().replace("inputs: sha256:", "inputs: sha256:0"))
    path.write_text(path.read_text().replace('inputs = "', 'inputs = "0'))
    assert desk.run("lock", path.parent, "--check").status == 1


def test_an_images_manifest():
    manifest = parse_manifest((STORED / "manifest.json").read_bytes(), "manifest.json")
    stored = stored_json("manifest.json")
    del stored["format"]
    assert known_part(manifest.model_dump(mode="json"), stored) == stored
    assert manifest.pins()["later"] == {"(lock)": f"sha256:{manifest.venvs['later'].lock_sha256}"}


def test_saved_settings(tmp_path):
    data = shutil.copytree(STORED / "data", tmp_path / "data")
    settings = SettingsStore({"data": data}).current
    assert (settings.dpi, settings.lang, settings.default_engine) == (150, "ita", "doctr")
    assert list(settings.fallback_engines) == ["tesseract"]
    assert (settings.tesseract.psm, settings.surya.max_continuations) == (6, 1)


def test_an_extraction_schema(tmp_path):
    schema = SchemaStore(shutil.copytree(STORED / "data", tmp_path / "data")).get("receipt")
    stored = stored_json("data/ocr_schemas/Receipt.json")
    del stored["format"]
    assert known_part(schema.as_file(), stored) == stored


def test_a_half_finished_batch_reads_only_the_rest(tmp_path):
    with closing(Batch(tmp_path)) as batch:
        shutil.copytree(STORED / "batch", batch.output)
        queue = restore("batch-queue.sql", batch.output / "sidecars/ocr_runtime/work_queue.sqlite")
        # The queue is told that these are its files. Their text shows which pages are read anew.
        with closing(sqlite3.connect(queue)) as db, db:
            for stem, pages in db.execute("SELECT stem, pages FROM documents").fetchall():
                scan = batch.source / f"{stem}.pdf"
                write_scan(scan, [f"fresh page {1301 + page}" for page in range(pages)])
                db.execute(
                    "UPDATE documents SET sha256 = ? WHERE stem = ?", [sha256_of(scan), stem]
                )
            read = {page for (page,) in db.execute("SELECT page FROM pages WHERE document_id = 2")}
        assert 0 < len(read) < 4
        assert batch.status().returncode == 0
        done = batch.run("--engine", "tesseract")
        assert done.returncode == 0, done.stderr
        assert batch.pages()["half"] == [
            f"{'stored' if page in read else 'fresh'} page {1301 + page}" for page in range(4)
        ]
        assert contents(STORED / "batch").items() <= contents(batch.output).items()
        assert len(batch.metrics("half")["page_metrics"]) == 4


@pytest.mark.parametrize("edited", [False, True])
def test_a_batchs_outputs_are_known_as_its_own_unless_they_were_edited(tmp_path, edited):
    folder = OutputFolder(shutil.copytree(STORED / "batch", tmp_path / "out"))
    if edited:
        folder.markdown("done").write_text("corrected by hand")
    with open_database(restore("batch-queue.sql", folder.queue)) as db:
        catalog = Catalog(db, WorkQueue(db), b"/in")
        done = catalog.named(b"done.pdf")
        remove_outputs(folder, done, catalog.verdicts(done))
    assert [path.name for path in folder.root.rglob("done.*")] == ["done.md"] * edited


def test_a_fleets_state(tmp_path):
    with closing(Store(restore("fleet.sql", tmp_path / "shop.sqlite"))) as store:
        stored = stored_json("fleet-status.json")
        assert known_part(report(store, 1000), stored) == stored
        declared = store.declared()
        assert declared.pod_env() == {"PODBAKE_DPI": "150", "PODBAKE_API_TOKEN": "sample"}
        assert (declared.prefix, declared.image) == ("podbake-shop-0-", f"sha256:{'cd' * 32}")
        spec = declared.spec
        assert (spec.idle_timeout, spec.gpu, spec.volume) == (120, ("0",), ("weights:/weights:ro",))
        assert [pod.mode for pod in store.fleet().pods] == [Mode.PAGES, Mode.MODEL]
        assert store.manifest() == parse_manifest((STORED / "manifest.json").read_bytes(), "")
