"""Surya 2's accented letters, where a server decodes its tokens as bytes. Their ids are right.

Each token is one character. Taken for a byte, `è` becomes U+FFFD and `č` a carriage return.
"""

import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from podbake.runtime.quality import REPLACEMENT, count_replacements
from podbake.runtime.workers.protocol import WorkerError

# What such a decoder cannot have made of a letter: it turns some even into spaces and tabs.
_UNHARMED = re.compile("[!-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def mark_lost(text: str) -> str:
    """With U+FFFD for each control character, so that the letter it stands for is counted."""
    return _CONTROL.sub(REPLACEMENT, text)


class AccentRepair:
    def __init__(self, tokenizer: str | None, weights: str) -> None:
        self._weights = weights
        self._path = tokenizer
        if tokenizer and self._tokenizer is None:
            raise WorkerError(
                f"{tokenizer} is not a tokenizer that can be read",
                "Point PODBAKE_SURYA_TOKENIZER at the model's tokenizer.json.",
                "unavailable",
            )

    @cached_property
    def _tokenizer(self) -> Any:
        """Looked for at the first lost letter, by when a managed server has downloaded it."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from tokenizers import Tokenizer

        name = "tokenizer.json"
        try:
            path = self._path or (self._weights if Path(self._weights).is_dir() else None)
            if path is None:
                cached = try_to_load_from_cache(self._weights, name)
                path = cached if isinstance(cached, str) else hf_hub_download(self._weights, name)
            return Tokenizer.from_file(str(Path(path, name) if Path(path).is_dir() else path))
        except Exception as error:  # tokenizers raises nothing narrower
            print(f"No tokenizer, so lost accents are only counted: {error}", file=sys.stderr)
            return None

    def mend(self, text: str, token_ids: list[int]) -> tuple[str, int]:
        """The text, repaired only if nothing else changes; and how many letters came back."""
        text = mark_lost(text)
        doubtful = REPLACEMENT in text or "\r" in text  # a line may end in č
        if not doubtful or not token_ids or self._tokenizer is None:
            return text, 0
        mended = mark_lost("".join(map(self._piece, token_ids)))
        same_ascii = _UNHARMED.findall(mended) == _UNHARMED.findall(text)
        # Ids that this tokenizer lacks decode to nothing, which would hide the loss.
        if not same_ascii or len(mended) < len(text):
            return text, 0
        return mended, max(0, count_replacements(text) - count_replacements(mended))

    def _piece(self, token_id: int) -> str:
        piece: str = self._tokenizer.decode([token_id])
        lost = REPLACEMENT in mark_lost(piece)
        return self._tokenizer.id_to_token(token_id) if lost else piece
