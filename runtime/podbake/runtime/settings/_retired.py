"""Released names that nothing here uses any more."""

from podbake.runtime.settings import engines, extraction, sections

SECTION_MODULES = (engines, sections, extraction)
