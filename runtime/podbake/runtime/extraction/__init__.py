"""Structured extraction: a document's fields, each traced to where it stands on the page."""

from podbake.runtime.extraction.extractor import Extractor, failure_of
from podbake.runtime.extraction.pipeline import read_document, read_document_async
from podbake.runtime.extraction.schema import Schema, schema_option

__all__ = [
    "Extractor",
    "Schema",
    "failure_of",
    "read_document",
    "read_document_async",
    "schema_option",
]
