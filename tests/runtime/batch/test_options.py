import pytest

from podbake.cli.main import run
from podbake.runtime.batch.messages import ReadSettings
from podbake.runtime.batch.plan import (
    BatchOptions,
    card_environments,
    describe_change,
    plan_actors,
    resolve,
    worker_count,
)
from podbake.runtime.settings import Settings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "out"], "nowhere: no such file or folder"),
        (["empty", "out"], "empty: holds no PDF or image"),
        (["in", "in/a.pdf"], "in/a.pdf: cannot hold the output"),
        (["in", "out", "--engine", "magic"], "no OCR engine named 'magic'"),
        (["in", "out", "--dpi", "0"], "dpi"),
        (["in", "out", "--text-layer", "never"], "Use auto or off"),
        (["in", "out", "--workers", "0"], "--workers"),
        (["in", "out", "--schema", "nothing"], "nothing"),
        (["in", "out", "--schema", "invoice"], "Extraction needs a text model"),
        (["in", "out", "--pods", "127.0.0.1:1"], "is not a pod's address"),
        (["in", "out", "--ray", "auto", "--pods", "http://127.0.0.1:1"], "cannot be combined"),
        (["status", "in"], "in: holds no batch run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path / "data"))
    for folder in ("in", "empty"):
        (tmp_path / folder).mkdir()
    (tmp_path / "in/a.pdf").touch()

    assert run(["batch", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("engine", "cores", "gpus", "workers"),
    [("tesseract", 16, 2, 16), ("surya", 16, 2, 2), ("surya", 16, 0, 1), ("paddle", 9, 0, 2)],
)
def test_a_worker_for_each_gpu_or_as_the_cores_suit(engine, cores, gpus, workers):
    assert worker_count(engine, cores, gpus) == workers


def test_extra_workers_share_the_cards():
    cards = [each["CUDA_VISIBLE_DEVICES"] for each in card_environments(["A", "B"], 3)]
    assert cards == ["A", "B", "A"]
    assert plan_actors("doctr", {"CPU": 8, "GPU": 2}, 4) == (4, {"num_cpus": 1, "num_gpus": 0.5})
    assert plan_actors("tesseract", {"CPU": 8, "GPU": 2}, None) == (8, {"num_cpus": 1})


@pytest.mark.parametrize(
    ("recorded", "now", "refused"),
    [
        ('{"text_layer": null}', "auto", False),
        ('{"text_layer": null}', "off", True),
        ('{"text_layer": "off"}', None, True),
        ("{}", "off", False),  # as version 0.1.0 recorded it
    ],
)
def test_a_run_resumes_with_the_text_layer_that_it_began_with(recorded, now, refused):
    before = ReadSettings.model_validate_json(recorded)
    assert ("--text-layer" in describe_change(before, ReadSettings(text_layer=now))) == refused


@pytest.mark.parametrize(
    ("option", "setting", "used"),
    [(None, None, None), (None, "off", "off"), ("auto", "off", "auto")],
)
def test_the_text_layer_is_the_options_or_else_the_settings(tmp_path, option, setting, used):
    settings = Settings(**{"text_layer": setting} if setting else {})
    recipe, _ = resolve(BatchOptions(tmp_path, tmp_path, text_layer=option), settings)
    assert recipe.text_layer == used
