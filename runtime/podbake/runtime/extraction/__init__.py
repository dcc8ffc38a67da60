"""Structured extraction: a document's fields, each traced to where it stands on the page."""

from importlib import import_module
from typing import TYPE_CHECKING

from podbake.runtime.extraction.schema import Schema, schema_option

__all__ = [
    "Extractor",
    "Schema",
    "failure_of",
    "read_document",
    "read_document_async",
    "schema_option",
]

if TYPE_CHECKING:
    from podbake.runtime.extraction.extractor import Extractor, failure_of
    from podbake.runtime.extraction.pipeline import read_document, read_document_async
else:

    def __getattr__(name: str) -> object:
        """A booting pod imports the schema routes, and should not wait for an HTTP client."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "pipeline" if name.startswith("read_document") else "extractor"
        return getattr(import_module(f"{__name__}.{module}"), name)
