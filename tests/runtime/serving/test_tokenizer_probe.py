"""The `vllm` profile's probe, on transformers alone: that image is too large for CI to build."""

import pytest

from podbake.resolver.loader import BUILT_IN, load_profile
from tests.support.granite import vllm_pins
from tests.support.overlay import run_with

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("offline_hub")]


def probe(folder, *requirements):
    code = load_profile(BUILT_IN / "vllm").venvs["vllm"].probes["tokenizer"]
    return run_with(folder, requirements, code)


def test_the_locked_transformers_keeps_accents(tmp_path):
    (tmp_path / "pins.txt").write_text("\n".join(vllm_pins().values()))
    done = probe(tmp_path, "transformers", "--constraint", tmp_path / "pins.txt")
    assert done.returncode == 0, done.stderr


def test_the_probe_fails_on_a_transformers_that_reads_letters_as_bytes(tmp_path):
    done = probe(tmp_path, "transformers==5.27.1")
    assert "transformers 5.27.1 decodes 'città č ć ę ł' as 'citt\ufffd" in done.stderr
    assert done.returncode == 1
