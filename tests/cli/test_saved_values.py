"""A value saved in the console wins over its variable, in the commands too."""

import pytest

from podbake.cli.main import run
from podbake.runtime.settings.loading import write_saved
from tests.support.pod import DOCUMENTS

ATTO = str(DOCUMENTS / "same_stem" / "atto.pdf")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "key"),
    [
        (["ocr", ATTO], "tesseract.enabled"),
        (["batch", ATTO, "out", "--workers", "1"], "tesseract.enabled"),
        (["weights", "pull", "surya"], "surya.accept_license"),
        (["doctor"], "surya.accept_license"),
    ],
    ids=["ocr", "batch", "weights", "doctor"],
)
def test_advice_to_set_a_variable_names_the_saved_value(
    capsys, tmp_path, monkeypatch, command, key
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
    write_saved(tmp_path, {key: False, "default_engine": key.partition(".")[0]})
    assert run(command) != 0
    said = "".join(capsys.readouterr())
    assert f"But {key} has a saved value" in said and str(tmp_path / "settings.json") in said
