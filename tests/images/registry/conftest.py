import pytest


@pytest.fixture(autouse=True)
def _isolated(loopback_only):
    """Every test here reaches only what it starts."""
