"""Profiles, locks, wheels and venvs on a host."""

import podbake.core._moved  # noqa: F401
