"""A run touches only what it wrote."""

import hashlib
import json
import re
from dataclasses import replace

import pytest

from podbake.core.errors import InputError
from podbake.runtime.batch import outputs
from podbake.runtime.batch.catalog import Source
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.inputs import survey
from podbake.runtime.batch.messages import ReadSettings, Verdict, to_reading
from podbake.runtime.batch.outputs import FileInTheWay, remove_outputs, write_progress
from podbake.runtime.outcomes import PageOutcome
from podbake.runtime.results import Page
from tests.support.batch import write_scan

SOURCE = Source(1, b"notes.pdf", "notes", 1, 1, "ab" * 32, 21, "settled", None, b"/in", False)
TEXT, FIELDS = "markdown/notes.md", "json/structured/notes.json"
RECORDS = ["json/metrics/notes.metrics.json", "json/metrics/notes.progress.json"]
SHARD = "sidecars/ocr_shards/markdown/notes__p00021-00021.md"


def verdicts(text):
    pages = (Page(index=index, text=text, width=1, height=1) for index in range(SOURCE.pages))
    return [Verdict(to_reading(PageOutcome(page=page), "test")) for page in pages]


def write(root, text="one", total=1, source=SOURCE):
    fields = {"fields": {"total": total}} if total else None
    outputs.write_outputs(OutputFolder(root), source, verdicts(text), ReadSettings(), fields)


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def files(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


@pytest.mark.parametrize("name", [TEXT, FIELDS, SHARD, *RECORDS])
def test_anothers_file_is_neither_replaced_nor_removed(tmp_path, name):
    put(tmp_path / name)
    write_progress(OutputFolder(tmp_path), SOURCE, verdicts("one"))
    with pytest.raises(FileInTheWay, match=name):
        write(tmp_path)
    remove_outputs(OutputFolder(tmp_path), SOURCE)
    assert files(tmp_path) == {name: "mine"}


@pytest.mark.parametrize("name", [TEXT, FIELDS, SHARD])
def test_an_edited_output_is_the_users(tmp_path, name):
    write(tmp_path)
    put(tmp_path / name)
    write(tmp_path)  # nothing new to say, so nothing is in the way
    with pytest.raises(FileInTheWay, match=name):
        write(tmp_path, "two", 2)
    remove_outputs(OutputFolder(tmp_path), SOURCE)
    assert files(tmp_path) == {name: "mine"}


@pytest.mark.parametrize("other", [{"name": b"old/notes.pdf"}, {"sha256": "cd" * 32}])
def test_the_outputs_of_another_input_stay(tmp_path, other):
    write(tmp_path, source=replace(SOURCE, **other))
    before = files(tmp_path)
    with pytest.raises(FileInTheWay):
        write(tmp_path, "two")
    remove_outputs(OutputFolder(tmp_path), SOURCE)
    assert files(tmp_path) == before


@pytest.mark.parametrize("name", [TEXT, FIELDS, SHARD, *RECORDS])
def test_a_removed_output_is_written_again(tmp_path, name):
    write(tmp_path)
    before = files(tmp_path)
    (tmp_path / name).unlink()
    write(tmp_path)
    assert files(tmp_path) == before


@pytest.mark.parametrize("again", [False, True])
def test_a_run_killed_between_any_two_files_knows_them_as_its_own(tmp_path, monkeypatch, again):
    write(whole := tmp_path / "whole", "two", 2)
    real = outputs.write_atomic
    for survived in range(len(files(whole))):
        root, lives = tmp_path / str(survived), iter(range(survived))
        if again:
            write(root)
        write_progress(OutputFolder(root), SOURCE, verdicts("tw"))

        def mortal(*arguments, lives=lives, **options):
            next(lives)
            real(*arguments, **options)

        with monkeypatch.context() as patched, pytest.raises(StopIteration):
            patched.setattr(outputs, "write_atomic", mortal)
            write(root, "two", 2)
        write(root, "two", 2)
        assert files(root) == files(whole)


def test_only_podbakes_own_temporary_files_are_swept(tmp_path):
    for name in (".0123456789abcdef.partial", ".draft.partial"):
        put(tmp_path / "markdown" / name)
    OutputFolder(tmp_path).sweep()
    assert list(files(tmp_path)) == ["markdown/.draft.partial"]


@pytest.mark.parametrize(
    "name",
    [
        "markdown",
        "json/metrics",
        "sidecars/ocr_runtime/runtime_summary.json",
        "sidecars/ocr_runtime/worker_00.runtime.json",
        "sidecars/ocr_runtime/gpu_telemetry.jsonl",
    ],
)
def test_a_run_does_not_start_where_anothers_file_has_the_place_of_its_records(tmp_path, name):
    put(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: podbake did"), OutputFolder(tmp_path).locked():
        pass
    assert files(tmp_path) == {name: "mine"}


def test_outputs_among_the_inputs_hide_nothing_else(tmp_path):
    write(tmp_path)
    others = ["json/a.pdf", "json/metrics/b.json", "markdown/c.md", "markdown/notes.pdf"]
    for name in others:
        put(tmp_path / name)
    found = {each.name.decode() for each in survey(tmp_path, OutputFolder(tmp_path))}
    assert found == set(others)


@pytest.mark.slow
def test_a_run_into_its_own_input_spares_the_users_files_and_counts_what_it_skips(batch):
    batch.output = root = batch.source
    mine = ["markdown/damaged.md", "markdown/notes.md", ".hidden.pdf", ".git/a", "json/b.json"]
    for name in [*mine, "damaged.pdf"]:
        put(root / name)
    write_scan(root / "notes.pdf", ["court order"])
    write_scan(root / "json/kept.pdf", ["# stone <b> house"])
    moved = f"notes__{hashlib.sha256(b'notes.pdf').hexdigest()[:8]}"

    first, second = batch.run("--workers", 1), batch.run("--workers", 1)

    assert (first.returncode, first.stdout) == (1, second.stdout)
    assert [(root / name).read_text() for name in mine] == ["mine"] * len(mine)
    assert batch.pages()[moved] == ["court order"]
    assert batch.pages()["kept"] == ["\\# stone \\<b> house"]
    assert re.search(r"hidden.*: 2 files \(.git, .hidden.pdf\)", first.stdout)
    assert (
        "nor image: 3 files (json/b.json, markdown/damaged.md, markdown/notes.md)" in first.stdout
    )
    assert f"  notes.pdf: markdown/{moved}.md, because of markdown/notes.md" in first.stdout
    assert json.loads(batch.status("--json").stdout)["skipped"]["other"]["count"] == 3
