"""Turning a profile into an image."""

from podbake.images.bake.assemble import bake

__all__ = ["bake"]
