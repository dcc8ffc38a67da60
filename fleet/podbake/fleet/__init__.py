"""A warm floor of pods behind one address. `operations` holds up, status and down."""

import podbake.core._moved  # noqa: F401
