"""Bases, layers and the cache; OCI layouts, Docker and registries."""

import podbake.core._moved  # noqa: F401
