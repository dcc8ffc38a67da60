"""The runtime's settings: their shape, where they come from, and changing them while serving."""

from podbake.runtime.settings.engines import EngineKind
from podbake.runtime.settings.loading import load_settings
from podbake.runtime.settings.root import KINDS, Settings, find_kind, kind_in
from podbake.runtime.settings.store import SettingsStore

__all__ = [
    "KINDS",
    "EngineKind",
    "Settings",
    "SettingsStore",
    "find_kind",
    "kind_in",
    "load_settings",
]
