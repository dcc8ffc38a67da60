"""A layer's index: everything that rules need of it, made in one pass and cached."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from podbake.checks.scan import rules_digest
from podbake.checks.scan.elf import Elf
from podbake.checks.scan.facts import Fold, LayerIndex, add_entry
from podbake.checks.scan.folding import folded
from podbake.core.cache import Cache, key_of
from podbake.core.progress import Progress
from podbake.images import unpacked
from podbake.images.contents import Entry, entries_of, read_layer
from podbake.images.image import Layer
from podbake.images.layerpool import each_layer

_WHOLE, _FOLDED = "layer-index", "folded-index"


def layer_indexes(
    layers: Sequence[Layer],
    cache: Cache,
    progress: Progress,
    unpack: bool,
    fold: Collection[Layer] = (),
) -> list[LayerIndex]:
    """With `unpack`, the same pass also stores the files that probes will run on."""

    def recall(layer: Layer) -> LayerIndex | None:
        return (layer in fold and _recall(_FOLDED, layer, cache)) or _recall(_WHOLE, layer, cache)

    known = {layer: recall(layer) for layer in layers}
    missing = [layer for layer, index in known.items() if index is None]
    each_layer(partial(_index, unpack=unpack), missing, cache, progress, "Reading layers")
    return [cast(LayerIndex, known[layer] or recall(layer)) for layer in layers]


def _key(layer: Layer) -> str:
    return key_of(layer.digest, layer.diff_id, layer.size, rules_digest("scan"))


def _remember(index: LayerIndex, layer: Layer, cache: Cache) -> None:
    if short := folded(index):
        cache.remember(_FOLDED, _key(layer), vars(short))
    cache.remember(_WHOLE, _key(layer), vars(index))


def _recall(kind: str, layer: Layer, cache: Cache) -> LayerIndex | None:
    stored = cache.recall(kind, _key(layer))
    if stored is None:
        return None

    def numbered(name: str) -> dict[int, Any]:
        return {int(number): value for number, value in stored[name].items()}

    return LayerIndex(
        layer.digest,
        entries_of(stored["entries"]),
        stored["hashes"],
        numbered("texts"),
        {number: Elf._make(elf) for number, elf in numbered("elves").items()},
        numbered("weights"),
        numbered("secrets"),
        stored["loaders"],
        numbered("first_lines"),
        {number: Fold._make(fold) for number, fold in numbered("folds").items()},
    )


class _Joined:
    """Chunks of any sizes, read as a file."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = iter(chunks), b""

    def read(self, size: int, /) -> bytes:
        while len(self._rest) < size and (chunk := next(self._chunks, None)) is not None:
            self._rest += chunk
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken


class Indexing:
    """Indexes a layer of wheels while it is written, and with `unpack` stores its files too."""

    def __init__(self, scratch: Path, unpack: bool) -> None:
        self._index, self._scratch = LayerIndex(""), scratch
        self._files = unpacked.LayingOut(scratch) if unpack else None

    def add(self, entry: Entry, chunks: Iterable[bytes], sha256: Callable[[], bytes]) -> None:
        visit = partial(add_entry, self._index, self._scratch, sha256=sha256)
        if self._files:
            self._files.add(entry, chunks, visit)
        else:
            visit(entry, _Joined(chunks))

    def keep(self, layer: Layer, cache: Cache) -> None:
        if self._files:
            self._files.keep(layer, cache)
        _remember(self._index, layer, cache)


def _index(layer: Layer, cache: Cache, unpack: bool) -> None:
    index = LayerIndex(layer.digest)
    with cache.scratch() as scratch:
        visit = partial(add_entry, index, scratch)
        if unpack and not unpacked.is_unpacked(layer, cache):
            unpacked.unpack(layer, cache, visit)
        else:
            for entry, content in read_layer(layer):
                visit(entry, content)
    _remember(index, layer, cache)
