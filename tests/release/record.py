"""Records a release: its surface, and a sample of each format that it stores.

Run it with that release's Python, on a machine that can build `lite`:

    CHECKOUT/.venv/bin/python tests/release/record.py CHECKOUT

The profiles in stored/ are written by hand; the release writes everything else there.
"""

import asyncio
import json
import shutil
import signal
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock, patch

import surface

HERE = Path(__file__).resolve().parent
STORED = HERE / "stored"


def record_surface(checkout):
    sys.meta_path.append(surface.AbsentEngines())
    for name, lines in (
        ("names.txt", surface.describe_names(checkout)),
        ("commands.txt", surface.describe_commands()),
        ("routes.txt", surface.describe_routes()),
    ):
        (HERE / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def record_profiles():
    from podbake.cli.main import run
    from podbake.images.bake import bake
    from podbake.images.contents import read_manifest
    from podbake.resolver.cache import Cache
    from podbake.resolver.loader import load_profile
    from tests.support.profiles import make_wheel

    profiles = STORED / "profiles"
    make_wheel(profiles / "wheels", "till", requires=["coins", "receipts"])
    for name, version in (("coins", "1.0"), ("coins", "2.0"), ("receipts", "1.0")):
        make_wheel(profiles / "wheels", name, version)
    for lock in profiles.glob("*/*.lock"):
        lock.unlink()
    with patch("podbake.images.registry.pull", return_value=Mock(digest=f"sha256:{'ab' * 32}")):
        assert run(["lock", str(profiles / "shop"), str(profiles / "pinned")]) == 0
    manifest = read_manifest(bake(load_profile(profiles / "shop"), Cache.default()))
    # Enough of lite's wheels and Debian's packages to show their form.
    main, base = manifest.venvs["main"], manifest.base
    main = main.model_copy(update={"wheels": main.wheels[:2]})
    base = base.model_copy(update={"packages": dict(list(base.packages.items())[:2])})
    manifest = manifest.model_copy(update={"base": base, "venvs": manifest.venvs | {"main": main}})
    (STORED / "manifest.json").write_text(manifest.model_dump_json(indent=1) + "\n")
    return manifest


def record_data():
    from podbake.runtime.extraction.store import SchemaStore
    from podbake.runtime.settings import SettingsStore

    changes = {"dpi": 150, "lang": "ita", "default_engine": "doctr", "tesseract.psm": 6}
    changes |= {"fallback_engines": ["tesseract"], "surya.max_continuations": 1}
    asyncio.run(SettingsStore({"data": STORED / "data"}).update(changes))
    schema = {"name": "Receipt", "description": "A till's receipt", "language": "it"}
    schema |= {"prompt_hint": "Totals are in €", "schema": {"total": "number|null"}}
    SchemaStore(STORED / "data").save(schema)


def record_batch(scratch):
    """One document is done, and the run is stopped two pages into the next."""
    from podbake.runtime.batch.desk import Desk
    from podbake.runtime.batch.options import BatchOptions
    from podbake.runtime.batch.run import Stopped, Watcher, run_batch
    from podbake.runtime.settings import SettingsStore
    from tests.support.batch import write_scan

    options = BatchOptions(scratch / "in", scratch / "out", "tesseract", workers=1)
    settings = SettingsStore({"data": scratch / "data", "lang": "eng"}).current
    write_scan(options.source / "done.pdf", ["stored page 1201"])
    run_batch(options, settings, Watcher())
    write_scan(options.source / "half.pdf", [f"stored page {1301 + page}" for page in range(4)])
    pages = iter(range(4))

    def stop_at_the_second(*_):
        if next(pages) == 1:
            signal.raise_signal(signal.SIGTERM)

    with patch.object(Desk, "page_read", stop_at_the_second), suppress(Stopped):
        run_batch(options, settings, Watcher())
    queue = options.output / "sidecars/ocr_runtime/work_queue.sqlite"
    with closing(sqlite3.connect(queue)) as db, db:
        db.execute("UPDATE documents SET root = ?", [b"/data/in"])
        renaming = [f'"{socket.gethostname()}"', '"host"']
        db.execute("UPDATE facts SET value = replace(value, ?, ?) WHERE name = 'live'", renaming)
    dump(queue, STORED / "batch-queue.sql")
    about_this_machine = shutil.ignore_patterns("ocr_runtime")
    shutil.copytree(options.output, STORED / "batch", ignore=about_this_machine)


def record_fleet(scratch, manifest):
    from podbake.fleet import state
    from podbake.fleet.declaration import declare
    from podbake.fleet.spec import make_spec
    from podbake.fleet.status import report
    from podbake.fleet.store import Store

    options = {"image": "shop", "min_pods": 2, "max_pods": 4, "idle_timeout": "2m", "gpu": ["0"]}
    spec = make_spec(options | {"env": {"PODBAKE_DPI": "150"}, "volume": ["weights:/weights:ro"]})
    ready = state.Pod("a", state.Phase.READY, "me", 100, 130, 110, 990, "id-a", "http://a", 0.36)
    lost = replace(ready, name="b", phase=state.Phase.STOPPING, fault="exit status 1")
    with closing(Store(scratch / "fleet.sqlite")) as store:
        declare(store, "shop", spec, f"sha256:{'cd' * 32}", manifest, 100)
        store.set_declared(replace(store.declared(), prefix="podbake-shop-0-", token="sample"))
        store.put([ready, replace(lost, name="c", mode=state.Mode.MODEL)])
        store.forget(lost, 900)
        store.put_lease(state.Lease("nightly", 3, 2000))
        store.set_backoff(state.Backoff(1, 900, 1030, "b did not boot"))
        store.beat(state.Heartbeat("me", 999, state.Traffic({"a": 2}, 5, 995), "http://gateway"))
        (STORED / "fleet-status.json").write_text(json.dumps(report(store, 1000), indent=1) + "\n")
    dump(scratch / "fleet.sqlite", STORED / "fleet.sql")


def dump(database, target):
    with closing(sqlite3.connect(database)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        lines = ["PRAGMA journal_mode = WAL;", *db.iterdump(), f"PRAGMA user_version = {version};"]
    target.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    import podbake.cli

    checkout = Path(sys.argv[1]).resolve()
    if not Path(podbake.cli.__file__).is_relative_to(checkout):
        sys.exit(f"This Python does not import podbake from {checkout}")
    sys.path.append(str(checkout))  # for its tests' support
    record_surface(checkout)
    for folder in ("data", "batch"):
        shutil.rmtree(STORED / folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        record_data()
        record_batch(Path(scratch))
        record_fleet(Path(scratch), record_profiles())
