"""A layer's index without the files that no rule has anything to say about.

Nine in ten files of a venv are ordinary: readable by all, as their RECORD lists them, and no
library, model, secret or setting. That is settled once for each layer, and a folder of nothing
else becomes one entry. A check then costs little for the layers that it has met before. Whatever
would look into such a folder makes the tree raise `Folded`, and gets the whole index.
"""

import csv
import hashlib
import io
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from podbake.checks.scan.configs import config_kind
from podbake.checks.scan.facts import Fold, LayerIndex
from podbake.core.manifest import VENVS_PATH
from podbake.images.contents import Entry
from podbake.images.tree import is_self_contained

_RECORD = re.compile(rf"({VENVS_PATH}/[^/]+/lib/[^/]+/site-packages)/[^/]+\.dist-info/RECORD")
_NOBODY = -1  # stands for a RECORD, where a folder cannot be folded
_Fact = TypeVar("_Fact")


def record_rows(text: str, site: str) -> dict[str, list[str]] | None:
    """A RECORD's rows by their absolute paths; None if it cannot be read."""
    try:
        rows = [row for row in csv.reader(text.split("\n")) if row]
    except csv.Error:
        return None
    return None if any(len(row) < 2 for row in rows) else {_absolute(r[0], site): r for r in rows}


def _absolute(path: str, site: str) -> str:
    if path.startswith("/") or "./" in path or "//" in path:
        return posixpath.normpath(posixpath.join(site, path))
    return f"{site}/{path}"


def folder_hash(children: Iterable[tuple[Entry, str]]) -> str:
    """Of entries in the order of their paths, each with its content's hash; folded or not."""
    lines = (
        f"{path}\0{'folder' if kind == 'folded' else kind}{mode}{owner}{content}"
        for (path, kind, mode, _, _, _, owner), content in children
    )
    return hashlib.sha256("\0".join(lines).encode(errors="surrogateescape")).hexdigest()


def folded(index: LayerIndex) -> LayerIndex | None:
    """None if it has nothing to fold."""
    records = {
        number: rows
        for number, text in index.texts.items()
        if (match := _RECORD.fullmatch(index.entries[number].path))
        and (rows := record_rows(text, match[1]))
    }
    if not records or not is_self_contained(index.entries):
        return None
    folding = _Folding(index, records)
    return folding.result() if folding.tops else None


class _Folding:
    def __init__(self, index: LayerIndex, records: dict[int, dict[str, list[str]]]) -> None:
        self._index, self._records = index, records
        self._numbers = {entry.path: number for number, entry in enumerate(index.entries)}
        # For each entry, the one that holds its content.
        self._sources: list[int] = []
        for number, entry in enumerate(index.entries):
            linked = entry.kind == "hardlink"
            self._sources.append(self._sources[self._numbers[entry.link]] if linked else number)
        self._holders: dict[str, int] = {}  # the one RECORD that lists all that is in a folder
        for folder, record in self._claims():
            self._claim(folder, record)
        self.tops: dict[str, str] = {}  # the folded folder that each path is, or lies in
        for entry in index.entries:
            if top := self.tops.get(entry.path.rpartition("/")[0]):
                self.tops[entry.path] = top
            elif entry.kind == "folder" and self._holders.get(entry.path, _NOBODY) != _NOBODY:
                self.tops[entry.path] = entry.path

    def _claims(self) -> Iterator[tuple[str, int]]:
        index, ordinary = self._index, {}
        marked = {*index.texts, *index.elves, *index.weights, *index.secrets, *index.loaders}
        times_listed = Counter(path for rows in self._records.values() for path in rows)
        for record, rows in self._records.items():
            site = index.entries[record].path.rsplit("/", 2)[0] + "/"
            yield f"{site}__pycache__", _NOBODY  # most layers add to it
            for path, row in rows.items():
                number = self._numbers.get(path)
                if (
                    number is not None
                    and times_listed[path] == 1
                    and path.startswith(site)
                    and self._sources[number] not in marked
                    and self._is_as_listed(number, row[1].rstrip("="))
                ):
                    ordinary[number] = record
                else:
                    yield path, _NOBODY  # it may be missing, or a folder
        for number, entry in enumerate(index.entries):
            if entry.kind != "folder":
                yield entry.path.rpartition("/")[0], ordinary.get(number, _NOBODY)
            elif entry.mode != 0o755 or any(entry.owner):
                yield entry.path, _NOBODY

    def _is_as_listed(self, number: int, listed: str) -> bool:
        index, source = self._index, self._sources[number]
        path, kind, mode, _, _, _, owner = index.entries[number]
        return (
            kind != "folder"
            and mode in (0o644, 0o755)
            and owner == index.entries[source].owner == (0, 0)
            and (listed == f"sha256={index.hashes[source]}" if listed else path.endswith(".pyc"))
            and not any(map(config_kind, {path, index.entries[source].path}))
            and not path.endswith("/direct_url.json")  # its row tells who made the package
        )

    def _claim(self, folder: str, record: int) -> None:
        while folder and (held := self._holders.get(folder)) not in (record, _NOBODY):
            self._holders[folder] = record = record if held is None else _NOBODY
            folder = folder.rpartition("/")[0]

    def _hashes(self) -> dict[str, str]:
        """Of each folder that is folded, or in one."""
        index, hashes = self._index, {}
        children: dict[str, list[tuple[Entry, str]]] = defaultdict(list)
        for path in reversed(self.tops):
            entry = index.entries[number := self._numbers[path]]
            if entry.kind == "folder":
                content = hashes[path] = folder_hash(sorted(children.pop(path, ())))
            else:
                content = index.hashes[self._sources[number]]
                entry = entry if entry.kind == "file" else Entry(path, "file", entry.mode)
            children[path.rpartition("/")[0]].append((entry, content))
        return hashes

    def _unfolded_rows(self, record: int) -> str:
        rows = (row for path, row in self._records[record].items() if path not in self.tops)
        csv.writer(text := io.StringIO()).writerows(rows)
        return text.getvalue()

    def result(self) -> LayerIndex:
        index, tops, hashes = self._index, self.tops, self._hashes()
        files, sizes, linked = Counter[str](), Counter[str](), Counter[str]()
        for path, top in tops.items():
            if path not in hashes:
                source = self._sources[number := self._numbers[path]]
                files[top] += 1
                sizes[top] += (size := index.entries[source].size)
                linked[top] += size if source != number else 0
        kept = (number for path, number in self._numbers.items() if tops.get(path, path) == path)
        numbers = {old: new for new, old in enumerate(kept)}

        def renumbered(facts: dict[int, _Fact]) -> dict[int, _Fact]:
            return {numbers[old]: fact for old, fact in facts.items() if old in numbers}

        abridged = {self._holders[top] for top in files}
        result = LayerIndex(
            index.digest,
            [index.entries[old] for old in numbers],
            [index.hashes[old] for old in numbers],
            renumbered(index.texts | {each: self._unfolded_rows(each) for each in abridged}),
            renumbered(index.elves),
            renumbered(index.weights),
            renumbered(index.secrets),
            [numbers[old] for old in index.loaders],
            renumbered(index.first_lines),
        )
        for top in files:
            new = numbers[self._numbers[top]]
            result.entries[new] = result.entries[new]._replace(kind="folded", size=sizes[top])
            result.hashes[new] = hashes[top]
            result.folds[new] = Fold(numbers[self._holders[top]], files[top], linked[top])
        return result
