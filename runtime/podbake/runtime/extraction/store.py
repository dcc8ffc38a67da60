"""Named schemas: the built-in ones, and users' own in the data folder."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError
from podbake.core.files import read_text, write_atomic
from podbake.core.text import closest
from podbake.runtime.errors import BadRequest, OcrError
from podbake.runtime.extraction.schema import (
    AUTO_NAMES,
    FORMAT_VERSION,
    NAME,
    Schema,
    from_file,
    from_json,
    parse_text,
)

_BUILTIN = Path(__file__).with_name("builtin")
_SAVING = threading.Lock()


class NoSuchSchema(BadRequest):
    status = 404


class SchemaChanged(BadRequest):
    status = 412


class SchemaStore:
    """Reads the folder at every call, so that a file copied into it is seen at once."""

    def __init__(self, data: Path) -> None:
        self._folder = data / "ocr_schemas"

    def _files(self) -> dict[str, Path]:
        """By name in lower case. A name is only ever looked up here, never made into a path."""
        return {
            path.stem.lower(): path
            for folder in (_BUILTIN, self._folder)
            for path in sorted(folder.glob("*"))
            if path.suffix.lower() == ".json" and NAME.fullmatch(path.stem)
        }

    def summaries(self) -> list[dict[str, str]]:
        rows = []
        for _, path in sorted(self._files().items()):
            row = {"name": path.stem, "description": "", "language": "", "type": "template"}
            try:
                content = _load(path).as_file()
                row = {key: content[key] for key in row}
            except BadRequest as error:
                row["error"] = error.detail
            rows.append({**row, "source": "builtin" if path.parent == _BUILTIN else "user"})
        return rows

    def get(self, name: str) -> Schema:
        files = self._files()
        if name.lower() in files:
            return _load(files[name.lower()])
        close = closest(name, files)
        raise BadRequest(
            f"Unknown schema {name[:100]!r}",
            f"Did you mean {close!r}?" if close else f"Use auto, {', '.join(sorted(files))}.",
        )

    def save(
        self, content: Any, *, only: list[str] | None = None, unless: list[str] | None = None
    ) -> Schema:
        """`only` and `unless` are digests that the schema in its place must, and must not, have.

        "*" stands for any schema.
        """
        name = content.get("name") if isinstance(content, dict) else None
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise BadRequest(
                f"{str(name)[:100]!r} cannot name a schema" if name else 'The schema has no "name"',
                "Use up to 100 letters, digits, '.', '_' and '-', with no '.' or '-' first.",
            )
        if name.lower() in AUTO_NAMES:
            raise BadRequest(f"{name!r} means extraction with no schema", "Choose another name.")
        schema = from_file(content, f"Schema {name!r}", name)
        stored = json.dumps({"format": FORMAT_VERSION, **schema.as_file()}, ensure_ascii=False)
        parse_text(stored, f"Schema {name!r}")  # what is saved must be small enough to read back
        with _SAVING:
            self._check_unchanged(name, only, unless)
            path = self._own(name) or self._folder / f"{name}.json"
            try:
                write_atomic(path, stored + "\n", durable=True)
            except OSError as error:
                hint = "Give the pod a writable data folder (PODBAKE_DATA)."
                raise OcrError(f"{path}: {error.strerror}", hint) from error
            return _load(path)

    def _check_unchanged(self, name: str, only: list[str] | None, unless: list[str] | None) -> None:
        matching = set()
        if path := self._files().get(name.lower()):
            matching.add("*")
            with suppress(BadRequest):  # a broken file has no digest
                matching.add(_load(path).digest)
        if matching.intersection(unless or ()):
            raise SchemaChanged(f"A schema named {name!r} exists already")
        if only is not None and not matching.intersection(only):
            fate = "changed" if path else "deleted"
            raise SchemaChanged(f"The schema {name!r} was {fate} after it was fetched")

    def delete(self, name: str) -> None:
        path = self._own(name)
        if path is None:
            raise NoSuchSchema(
                f"No schema of yours is named {name[:100]!r}", "Built-in ones cannot be deleted."
            )
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise OcrError(f"{path}: {error.strerror}", "Make its folder writable.") from error

    def _own(self, name: str) -> Path | None:
        path = self._files().get(name.lower())
        return path if path and path.parent != _BUILTIN else None


def _load(path: Path) -> Schema:
    try:
        text = read_text(path)
    except InputError as error:
        raise BadRequest(error.message, error.hint) from error
    content = parse_text(text, str(path))
    is_whole = isinstance(content, dict) and "schema" in content
    return (from_file if is_whole else from_json)(content, str(path), path.stem)
