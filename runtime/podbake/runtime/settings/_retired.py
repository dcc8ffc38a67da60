"""Released names that nothing here uses any more."""

from podbake.runtime.settings import engines, sections

SECTION_MODULES = (engines, sections)
