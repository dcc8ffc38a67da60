"""Bases, layers and the cache; OCI layouts, Docker and registries."""
