"""The runtime's settings: their shape, where they come from, and changing them while serving."""

from podbake.runtime.settings.loading import load_settings
from podbake.runtime.settings.root import Settings
from podbake.runtime.settings.store import SettingsStore

__all__ = ["Settings", "SettingsStore", "load_settings"]
