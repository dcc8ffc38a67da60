"""An image's files as a container sees them, with what the index knows of each."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from podbake.checks.scan.index import LayerIndex
from podbake.images.accounts import Accounts
from podbake.images.contents import Entry
from podbake.images.tree import Node, Tree


class Files:
    def __init__(self, layers: Sequence[LayerIndex]) -> None:
        self.layers = layers
        self.tree = Tree()
        # For each layer, the paths that it replaced, with the old and the new entry.
        self.replaced: list[list[tuple[str, Entry, Entry]]] = [
            self.tree.add_layer(layer.digest, layer.entries) for layer in layers
        ]

    @cached_property
    def accounts(self) -> Accounts:
        return Accounts.of(self.text)

    def below(self, folder: str) -> Iterator[tuple[str, Node]]:
        """Everything under a folder that is not a folder itself."""
        nodes = self.tree.nodes
        for path in self.tree.below(folder):
            if (node := nodes[path]).entry.kind != "folder":
                yield path, node

    def hash(self, node: Node) -> str:
        """The sha256 of a file, spelled as in a RECORD; empty for anything else."""
        return self.layers[node.layer].hashes[node.number] if node.entry.kind == "file" else ""

    def text(self, path: str) -> str | None:
        """The content of one of the few files that the index keeps."""
        node = self.tree.find(path)
        if not node or node.entry.kind != "file":
            return None
        return self.layers[node.layer].texts.get(node.number)
