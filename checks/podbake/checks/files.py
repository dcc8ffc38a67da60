"""An image's files as a container sees them, with what the index knows of each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from podbake.checks.scan.facts import LayerIndex
from podbake.images.accounts import Accounts
from podbake.images.contents import Entry
from podbake.images.tree import Folded, Node, Tree


class Files:
    def __init__(self, layers: Sequence[LayerIndex]) -> None:
        self.layers = layers
        # The tree would tell of these one at a time. NVIDIA's wheels share many a folder.
        if shared := _sharing_folded_folders(layers):
            raise Folded(shared)
        self.tree = Tree()
        # For each layer, the paths that it replaced, with the old and the new entry.
        self.replaced: list[list[tuple[str, Entry, Entry]]] = [
            self.tree.add_layer(layer.digest, layer.entries) for layer in layers
        ]

    @cached_property
    def accounts(self) -> Accounts:
        return Accounts.of(self.text)

    def require_whole(self) -> None:
        self.tree.require_whole(range(len(self.layers)))

    def below(self, folder: str) -> Iterator[tuple[str, Node]]:
        """Everything under a folder that is not a folder itself, or is a folded one."""
        nodes = self.tree.nodes
        for path in self.tree.below(folder):
            if (node := nodes[path]).entry.kind != "folder":
                yield path, node

    def hash(self, node: Node) -> str:
        """Of a file, as a RECORD spells it, or of a folded folder; empty for anything else."""
        hashed = node.entry.kind in ("file", "folded")
        return self.layers[node.layer].hashes[node.number] if hashed else ""

    def text(self, path: str) -> str | None:
        """The content of one of the few files that the index keeps."""
        node = self.tree.find(path)
        if not node or node.entry.kind != "file":
            return None
        return self.layers[node.layer].texts.get(node.number)


def _sharing_folded_folders(layers: Sequence[LayerIndex]) -> list[int]:
    if not any(layer.folds for layer in layers):
        return []
    times = Counter([entry.path for layer in layers for entry in layer.entries])
    return [
        position
        for position, layer in enumerate(layers)
        if any(times[layer.entries[number].path] > 1 for number in layer.folds)
    ]
