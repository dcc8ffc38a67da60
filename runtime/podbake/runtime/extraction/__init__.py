"""Structured extraction: a document's fields, each traced to where it stands on the page."""

from podbake.runtime.extraction.extractor import Extractor, failure_of
from podbake.runtime.extraction.schema import Schema, schema_option

__all__ = ["Extractor", "Schema", "failure_of", "schema_option"]
__all__ += ["read_document", "read_document_async"]  # released here; moved.txt leads to them
