from podbake.resolver.freshness import require_current

__all__ = ["require_current"]
