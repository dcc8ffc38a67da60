import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from podbake.runtime.gpu import visible_cards
from tests.support.cards import CARD, GB, nvml_environment


def test_cards_are_read_through_pynvml(tmp_path):
    script = (
        "import json; from podbake.runtime.gpu import read_cards;"
        "print(json.dumps([vars(card) for card in read_cards()]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | nvml_environment(tmp_path)
    )
    first, second = json.loads(printed)
    assert first == {
        "index": 0,
        "uuid": "GPU-1abc",
        "name": "Test A10",
        "total": 24 * GB,
        "free": 20 * GB,
        "driver": "550.54",
        "cuda": [12, 4],
        "capability": [8, 6],
        "temperature_c": 61,
        "utilization": 37,
        "power_w": 120.5,
        "persistence": True,
    }
    assert (second["total"], second["temperature_c"], second["power_w"]) == (48 * GB, None, None)


@pytest.mark.parametrize(
    ("chosen", "indices"),
    [(None, [0, 1]), ("1,0", [1, 0]), ("GPU-bb", [1]), ("", []), ("-1", []), ("0,7,1", [0])],
)
def test_cuda_visible_devices_chooses_the_cards(monkeypatch, chosen, indices):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    cards = [CARD, replace(CARD, index=1, uuid="GPU-bbcc")]
    assert [card.index for card in visible_cards(cards)] == indices
