"""Arguments, progress and printing."""

import podbake.core._moved  # noqa: F401
