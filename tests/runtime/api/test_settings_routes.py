"""Settings that are saved, and that cannot work."""

import pytest

from podbake.runtime.api import health
from podbake.runtime.bootlog import phases
from tests.support.pod import pod_in_thread


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    with pod_in_thread(tmp_path_factory.mktemp("data"), {"paddle.venv": "/nowhere"}) as client:
        yield client


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("default_engine", "paddle", "/nowhere"),
        ("extract.default_schema", "invoce", "Did you mean 'invoice'"),
        ("detect.mode", "detector", "while detect.mode is detector"),
        ("lang", "sw", 'no data for "swa"'),
    ],
)
def test_a_change_that_makes_reads_fail_is_warned_of(pod, monkeypatch, key, value, said):
    monkeypatch.setattr(health, "_LOAD_WAIT_S", 300)
    changed = pod.patch("/v1/settings", json={key: value}).json()
    assert [said in warning for warning in changed["warnings"]] == [True]
    assert changed["saved"] == {key: None}
    forgotten = pod.patch("/v1/settings", json={key: None}).json()
    assert (forgotten["warnings"], forgotten["saved"]) == ([], {})


def test_a_variable_that_loses_to_a_saved_value_is_named(tmp_path, monkeypatch):
    (tmp_path / "settings.json").write_text('{"format": 1, "values": {"tesseract.enabled": false}}')
    monkeypatch.setenv("PODBAKE_TESSERACT_ENABLED", "true")
    with pod_in_thread(tmp_path) as pod:
        saved = pod.get("/v1/settings").json()["saved"]
        listed = pod.get("/v1/ocr/engines").json()["engines"]["tesseract"]["reason"]
        for advice in (pod.ocr(b"").text, pod.get("/readyz").text, listed):
            assert advice.count("tesseract.enabled has a saved value") == 1
    assert saved == {"tesseract.enabled": "PODBAKE_TESSERACT_ENABLED"}
    assert any("PODBAKE_TESSERACT_ENABLED has no effect" in line for line in phases)
