"""One pass over a layer, and what is recognised in a file on the way."""

import hashlib
from functools import cache
from pathlib import Path

from podbake.core.version import __version__


@cache
def rules_digest(folder: str = ".") -> str:
    """Of podbake's version and the rules' source, so that no edit meets a stale result."""
    digest = hashlib.sha256(__version__.encode())
    for source in sorted((Path(__file__).parents[1] / folder).rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
