"""Pages and documents as Markdown: CommonMark, with GitHub's tables and no HTML of the page's."""

from podbake.runtime.markdown._writer import SPLIT, document_markdown, join_pages, page_markdown

__all__ = ["SPLIT", "document_markdown", "join_pages", "page_markdown"]
