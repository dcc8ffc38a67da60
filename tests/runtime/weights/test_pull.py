"""Against a hub on loopback. engines/test_granite_weights.py pulls from the real one."""

import hashlib
import json
import os
import random
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from podbake.core.errors import InputError, PodbakeError
from podbake.runtime.serving.specs import weights_source
from podbake.runtime.settings import Settings
from podbake.runtime.settings.engines.granite import GraniteSettings
from podbake.runtime.weights import pull_weights
from tests.support.model_hub import ModelHub

[(MODEL, PINNED)] = GraniteSettings.kind.revisions
WEIGHTS = random.Random(0).randbytes(300_000)
FILES = {"model.safetensors": WEIGHTS, "config.json": b'{"layers": 3}'}
SIZE = sum(map(len, FILES.values()))


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr("podbake.runtime.weights.remote._FIRST_PAUSE_S", 0)
    with ModelHub() as running:
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        running.publish(MODEL, FILES | {"pytorch_model.bin": b"again", "logo.png": b"x"}, PINNED)
        yield running


@pytest.fixture
def settings(tmp_path):
    return Settings(data=tmp_path / "data")


@pytest.fixture
def folder(settings):
    return settings.data / "models/granite-docling-258M"


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


class Tally:
    done = total = 0

    @contextmanager
    def step(self, label, total=None):
        self.total = total
        yield lambda amount: setattr(self, "done", self.done + amount)


def test_the_pinned_revision_lands_where_a_server_looks_for_it(hub, settings, folder):
    hub.publish(MODEL, {"config.json": b"newer"})
    [pulled] = pull_weights("Granite-Docling", settings)
    assert (pulled.revision, files_in(folder)) == (PINNED, FILES)
    assert weights_source(MODEL, settings.data) == str(folder)
    assert {headers["Authorization"] for _, headers in hub.requests} == {"Bearer made-up"}


def test_a_second_pull_asks_nothing_and_only_a_named_revision_replaces_it(hub, settings, folder):
    pull_weights("granite", settings)
    hub.requests.clear()
    head = hub.publish(MODEL, newer := {"config.json": b"newer"})
    assert not pull_weights("granite", settings)[0].downloaded and not hub.requests
    assert pull_weights("granite", settings, "main")[0].revision == head
    assert pull_weights("granite", settings)[0].revision == head and files_in(folder) == newer


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on_by_itself(hub, settings, folder, ranges):
    hub.cuts, hub.ranges = [70_000, 100_000], ranges
    pull_weights("granite", settings, progress=(tally := Tally()))
    assert files_in(folder) == FILES and tally.done == tally.total == SIZE
    assert hub.sent == (SIZE if ranges else SIZE + 170_000)


def test_a_failed_pull_shows_no_part_of_a_model_and_the_next_resumes(hub, settings, folder):
    hub.cuts = [120_000, 0, 0, 0]
    with pytest.raises(PodbakeError, match=r"model\.safetensors") as failure:
        pull_weights("granite", settings)
    assert "run it again" in failure.value.hint and not folder.exists()
    pull_weights("granite", settings, progress=(tally := Tally()))
    assert files_in(folder) == FILES and hub.sent == tally.done == SIZE


@pytest.mark.parametrize("name", FILES)
def test_a_changed_file_is_refused_and_the_old_revision_stays(hub, settings, folder, name):
    pull_weights("granite", settings)
    hub.publish(MODEL, {name: b"newer"})
    hub.corrupt = True
    with pytest.raises(PodbakeError, match="other contents"):
        pull_weights("granite", settings, "main")
    assert files_in(folder) == FILES
    hub.corrupt = False
    pull_weights("granite", settings, "main")
    assert files_in(folder) == {name: b"newer"}


def test_weights_that_the_user_put_there_are_left_alone(hub, settings, folder):
    folder.mkdir(parents=True)
    (folder / "tuned.safetensors").write_bytes(b"mine")
    with pytest.raises(InputError, match="no pull put there"):
        pull_weights("granite", settings)
    assert files_in(folder) == {"tuned.safetensors": b"mine"}


@pytest.mark.parametrize("name", ["model.safetensors", "adapter.safetensors"])
def test_what_the_user_changed_after_a_pull_is_left_alone(hub, settings, folder, name):
    pull_weights("granite", settings)
    (folder / name).write_bytes(tuned := WEIGHTS[::-1])
    os.utime(folder / name, (0, (folder / "config.json").stat().st_mtime + 3600))
    hub.publish(MODEL, {"config.json": b"newer"})
    with pytest.raises(InputError, match="has changed since it was pulled"):
        pull_weights("granite", settings, "main")
    assert files_in(folder) == FILES | {name: tuned}


def test_a_plain_pull_does_not_vouch_for_changed_files(hub, settings, folder):
    pull_weights("granite", settings)
    os.utime(folder / "model.safetensors", (0, 0))  # as a copy of the volume may leave it
    assert not pull_weights("granite", settings)[0].downloaded
    (folder / "model.safetensors").write_bytes(tuned := WEIGHTS[::-1])
    os.utime(folder / "model.safetensors", (0, 0))
    with pytest.raises(InputError, match=r"has changed since it was pulled.*model\.safetensors"):
        pull_weights("granite", settings)
    assert files_in(folder) == FILES | {"model.safetensors": tuned}


def test_a_plain_pull_brings_back_a_missing_file_from_the_same_commit(hub, settings, folder):
    pull_weights("granite", settings)
    hub.publish(MODEL, {"config.json": b"newer"})
    (folder / "model.safetensors").unlink()
    [pulled] = pull_weights("granite", settings)
    assert (pulled.downloaded, pulled.revision, files_in(folder)) == (True, PINNED, FILES)


@pytest.mark.parametrize("files", [None, {}])
def test_a_record_without_files_vouches_for_nothing(hub, settings, folder, files):
    pull_weights("granite", settings)
    record = json.loads((path := folder.parent / ".pulled.json").read_text())
    record[folder.name]["files"] = files
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match="has changed since it was pulled"):
        pull_weights("granite", settings)
    assert files_in(folder) == FILES


def test_a_folder_whose_origin_cannot_be_read_stands_for_no_model(tmp_path):
    (tmp_path / "models/model/.pulled-from").mkdir(parents=True)  # unreadable for root too
    assert weights_source("b/model", tmp_path) == "b/model"


def test_models_of_one_name_and_two_owners_are_kept_apart(hub, tmp_path):
    def pull(model):
        hub.publish(model, {"config.json": model.encode()})
        return pull_weights("vllm", Settings(data=tmp_path, vllm={"model": model}))[0].path

    first = pull("a/model")
    assert weights_source("b/model", tmp_path) == "b/model"
    second = pull("b/model")
    for model, path in (("a/model", first), ("b/model", second)):
        assert weights_source(model, tmp_path) == str(path)
        assert files_in(path) == {"config.json": model.encode()}

    shutil.rmtree(first)
    first.mkdir()  # and filled by hand, for a model of any owner
    assert weights_source("c/model", tmp_path) == str(tmp_path / "models/model")
    assert weights_source("b/model", tmp_path) == str(second)


def test_a_listing_cannot_name_a_file_outside_the_folder(hub, settings):
    hub.publish(MODEL, {"../settings.json": b"{}"}, PINNED)
    with pytest.raises(PodbakeError, match="cannot be understood"):
        pull_weights("granite", settings)


def test_a_volume_that_is_too_small_is_refused_before_any_download(hub, settings, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=SIZE - 1))
    with pytest.raises(PodbakeError, match="free, and the weights need"):
        pull_weights("granite", settings)
    assert not hub.sent


def test_half_of_a_pair_is_never_put_in_place(hub, settings):
    hub.publish("PaddlePaddle/PP-OCRv6_medium_det", {"inference.pdiparams": b"det"})
    with pytest.raises(PodbakeError, match=r"medium_rec at main.*HTTP 404"):
        pull_weights("paddle", settings)
    assert not (settings.data / "models/paddle").exists()
    hub.publish("PaddlePaddle/PP-OCRv6_medium_rec", {"inference.pdiparams": b"rec"})
    pull_weights("paddle", settings)
    for part in ("det", "rec"):
        pulled = files_in(settings.data / "models/paddle" / part)
        assert pulled == {"inference.pdiparams": part.encode()}


def test_doctrs_files_come_by_their_hash_and_without_the_hubs_token(hub, settings, monkeypatch):
    names, digest = ("db_resnet50", "crnn_vgg16_bn"), hashlib.sha256(WEIGHTS).hexdigest()[:8]
    doctr = "podbake.runtime.settings.engines.doctr"
    with ModelHub() as site:
        site.loose, site.cuts = {f"/v1/{name}-{digest}": WEIGHTS for name in names}, [1000]
        monkeypatch.setattr(f"{doctr}._ADDRESS", site.url + "/{}/{}-{}")
        monkeypatch.setattr(f"{doctr}._PUBLISHED", dict.fromkeys(names, ("v1", digest)))
        pull_weights("doctr", settings)
    assert files_in(settings.data / "models/doctr") == {"det.pt": WEIGHTS, "reco.pt": WEIGHTS}
    assert not any("Authorization" in headers for _, headers in site.requests)


@pytest.mark.parametrize(
    ("engine", "values", "revision", "said"),
    [
        ("olmocr", {}, None, "no OCR engine named"),
        ("tesseract", {}, None, "no weights to pull"),
        ("surya", {}, None, "licence"),
        ("vllm", {}, None, "has no model"),
        ("granite", {"granite": {"model": "/srv/tuned"}}, None, "not the name of a model"),
        ("doctr", {"doctr": {"reco_arch": "parseq"}}, None, "not parseq"),
        ("paddle", {}, "main", "no one revision"),
        ("granite", {}, "v9", "at v9.*HTTP 404"),
    ],
)
def test_what_cannot_be_pulled_is_named(hub, tmp_path, engine, values, revision, said):
    with pytest.raises(PodbakeError, match=said):
        pull_weights(engine, Settings(data=tmp_path, **values), revision)


def test_the_command_pulls_the_chat_routes_model(hub, command, tmp_path, monkeypatch):
    commit = hub.publish("org/text", FILES)
    monkeypatch.setenv("PODBAKE_VLLM_MODEL", "org/text")
    status, printed = command("weights", "pull", "vllm", "--data", tmp_path, "--json")
    [pulled] = json.loads(printed)["weights"]
    assert (status, pulled["revision"], pulled["path"]) == (0, commit, f"{tmp_path}/models/text")
    assert "already there" in command("weights", "pull", "vllm", "--data", tmp_path)[1]


def test_a_data_folder_that_cannot_be_written_is_named(hub, command):
    status, printed = command("weights", "pull", "granite", "--data", "/proc/none")
    assert status and "/proc/none" in printed and "Traceback" not in printed
