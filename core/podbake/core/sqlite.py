"""Opening the SQLite files that podbake keeps: their version, their log and their errors."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from podbake.core.errors import InputError


@dataclass(frozen=True)
class DatabaseKind:
    noun: str  # as in "not a queue of podbake's"
    migrations: Sequence[Sequence[str]]  # the statements that reach version 1, 2 and so on
    remedy: str  # for a file that is damaged, or is something else


def connect(
    path: Path, kind: DatabaseKind, *, read_only: bool = False, timeout: float = 30
) -> sqlite3.Connection:
    """A connection to a file of today's version, on which `with db:` is one transaction.

    A full or locked disk raises sqlite3.OperationalError, here as in every later statement.
    """
    address = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    # Even a reader makes the write-ahead log's files, which only the folder's writers can. Where
    # there is no such log, the file is whole and no writer has it open.
    if read_only and not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal"):
        address += "&immutable=1"
    with ExitStack() as on_failure:
        db = sqlite3.connect(address, uri=True, timeout=timeout)
        on_failure.callback(db.close)
        version = _version(db, path, kind, read_only)
        if not read_only:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")  # a power cut may undo the last commits
        if not read_only and version < len(kind.migrations):
            with db:
                db.execute("BEGIN IMMEDIATE")  # another process may have got there first
                for statements in kind.migrations[_version(db, path, kind, read_only) :]:
                    for statement in statements:
                        db.execute(statement)
                db.execute(f"PRAGMA user_version = {len(kind.migrations)}")
        on_failure.pop_all()
    return db


def _version(db: sqlite3.Connection, path: Path, kind: DatabaseKind, read_only: bool) -> int:
    try:
        query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        version, tables = db.execute(query).fetchone()
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: damaged, or not {kind.noun} ({error})", kind.remedy) from error
    if version > (known := len(kind.migrations)):
        raise InputError(
            f"{path}: written by a newer podbake (format {version}; this one reads {known})",
            "Upgrade podbake.",
        )
    if version == 0 and (tables or read_only):
        raise InputError(f"{path}: not {kind.noun}", kind.remedy)
    return int(version)
