import os

import pytest
from hypothesis import settings

from tests.support import KEPT

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", RAY_USAGE_STATS_ENABLED="0")


@pytest.fixture(scope="session")
def engine_venv():
    """engine_venv("surya" | "paddle" | "doctr"): that venv of the `ocr` profile, on this host."""
    return lambda name: KEPT / "venvs" / name
