"""The build cache."""

from podbake.resolver.cache import Cache, key_of

__all__ = ["Cache", "key_of"]
