"""Filling a data folder with an engine's weights ahead of time."""

from podbake.runtime.weights.pull import Pulled, pull_weights

__all__ = ["Pulled", "pull_weights"]
