"""GlossAPI's Markdown: page texts between markers."""

import re
from collections.abc import Sequence

SPLIT = "<--- Page Split --->"
_LOOKS_LIKE_A_MARKER = re.compile(r"<(?=--- Page Split --->|!--\s*page:)")


def join_pages(texts: Sequence[str], first_number: int = 1) -> str:
    """Every page keeps its slot, and no page's own text can pass for a marker."""
    parts = [_LOOKS_LIKE_A_MARKER.sub(r"<\\", text.strip()) for text in texts]
    for offset in range(1, len(parts)):
        parts[offset] = f"\n<!-- page:{first_number + offset} -->\n{SPLIT}\n{parts[offset]}"
    return "".join(parts).strip("\n") + "\n"


def shard_name(stem: str, pages: range) -> str:
    return f"{stem}__p{pages.start + 1:05}-{pages.stop:05}"


def describe_pages(indices: Sequence[int]) -> str:
    """Such as "pages 1-3, 7", from ascending indices."""
    runs: list[list[int]] = []
    for number in (index + 1 for index in indices):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    listed = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs)
    return f"page {listed}" if len(indices) == 1 else f"pages {listed}"
