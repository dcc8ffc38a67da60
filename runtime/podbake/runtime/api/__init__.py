"""The HTTP API of a pod, and of a fleet's gateway."""

from podbake.runtime.api.app import create_app
from podbake.runtime.api.server import serve

__all__ = ["create_app", "serve"]
