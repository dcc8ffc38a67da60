"""A fleet's durable state: one SQLite file, which the controllers of a host share."""

import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import ImageManifest, parse_manifest
from podbake.core.sqlite import DatabaseKind, connect
from podbake.fleet.spec import FleetSpec
from podbake.fleet.state import (
    STALE_SECONDS,
    Backoff,
    Declaration,
    Fleet,
    Heartbeat,
    Lease,
    Mode,
    Phase,
    Pod,
    Traffic,
)

FORMAT = 1
FAULTS_KEPT = 10
_TABLES = (
    "facts (key TEXT PRIMARY KEY, value TEXT)",
    "pods (name TEXT PRIMARY KEY, phase, owner, created, since, listed_by, last_used, id, url,"
    " hourly_cost, mode, fault)",
    "heartbeats (controller TEXT PRIMARY KEY, at, traffic, address)",
    "leases (name TEXT PRIMARY KEY, pods, expires)",
)
_STATE = DatabaseKind(
    "a fleet's state",
    [[f"CREATE TABLE {table}" for table in _TABLES]],
    "Remove the pods named podbake-<fleet>-* at the provider, then delete this file.",
)
_POD_FIELDS = [field.name for field in fields(Pod)]
_pod_row = attrgetter(*_POD_FIELDS)


def state_path(name: str) -> Path:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,23}", name):
        raise InputError(
            f'--name: "{name}" cannot name a fleet', "Use up to 24 letters, digits and hyphens."
        )
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "podbake" / "fleets" / f"{name}.sqlite"


def _pod(row: tuple[Any, ...]) -> Pod:
    pod = Pod(*row)
    return replace(pod, phase=Phase(pod.phase), mode=Mode(pod.mode))


class Store:
    """Whatever is read in order to write belongs in one `transaction()`, with no await inside."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)  # it holds the pods' token and their environment
        with self._explained():
            self._db = connect(path, _STATE, timeout=STALE_SECONDS / 2)
        self._db.isolation_level = None

    def close(self) -> None:
        self._db.close()

    def flush(self) -> None:
        """Make what was committed survive a power cut."""
        self._run("PRAGMA wal_checkpoint(FULL)")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise PodbakeError(
                f"{self.path}: {error}",
                "Check its disk's space and permissions, and that no controller is suspended.",
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path}: damaged ({error})", _STATE.remedy) from error

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._explained():
            return self._db.execute(statement, values).fetchall()

    def fact(self, key: str, default: Any = None) -> Any:
        rows = self._run("SELECT value FROM facts WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else default

    def set_fact(self, key: str, value: object) -> None:
        self._run("REPLACE INTO facts VALUES (?, ?)", key, json.dumps(value))

    def is_declared(self) -> bool:
        return self.fact("declared") is not None

    def declared(self) -> Declaration:
        stored = self.fact("declared")
        return Declaration(**stored | {"spec": FleetSpec.model_validate(stored["spec"])})

    def set_declared(self, declared: Declaration) -> None:
        self.set_fact("declared", vars(declared) | {"spec": declared.spec.model_dump()})

    def manifest(self) -> ImageManifest:
        """That of the fleet's image."""
        return parse_manifest(self.fact("manifest"), str(self.path))

    def backoff(self) -> Backoff:
        return Backoff(**self.fact("backoff", {}))

    def set_backoff(self, backoff: Backoff) -> None:
        self.set_fact("backoff", asdict(backoff))

    def fleet(self) -> Fleet:
        beats = self._run("SELECT * FROM heartbeats")
        return Fleet(
            self.declared(),
            tuple(map(_pod, self._run("SELECT * FROM pods ORDER BY created, name"))),
            tuple(Heartbeat(b[0], b[1], Traffic(**json.loads(b[2])), b[3]) for b in beats),
            tuple(Lease(*row) for row in self._run("SELECT * FROM leases ORDER BY name")),
            self.backoff(),
            self.fact("last_page", 0.0),
        )

    def pod(self, name: str) -> Pod | None:
        rows = self._run("SELECT * FROM pods WHERE name = ?", name)
        return _pod(rows[0]) if rows else None

    def is_live(self, controller: str, now: float) -> bool:
        rows = self._run("SELECT at FROM heartbeats WHERE controller = ?", controller)
        return bool(rows) and Heartbeat(controller, rows[0][0]).is_fresh(now)

    def healthy_count(self, now: float) -> int:
        query = (
            "SELECT count(*) FROM pods JOIN heartbeats ON owner = controller"
            " WHERE phase = ? AND abs(? - at) <= ?"
        )
        return int(self._run(query, Phase.READY, now, STALE_SECONDS)[0][0])

    def put(self, pods: Iterable[Pod]) -> None:
        with self._explained():
            places = ", ".join("?" * len(_POD_FIELDS))
            self._db.executemany(f"REPLACE INTO pods VALUES ({places})", map(_pod_row, pods))

    def forget(self, pod: Pod, now: float) -> None:
        """Drop a pod that is gone, keeping what it cost and what was wrong with it."""
        self._run("DELETE FROM pods WHERE name = ?", pod.name)
        self.set_fact("spent", self.fact("spent", 0.0) + pod.cost(now))
        if pod.fault:
            faults = [*self.fact("faults", []), {"pod": pod.name, "at": now, "fault": pod.fault}]
            self.set_fact("faults", faults[-FAULTS_KEPT:])

    def beat(self, beat: Heartbeat, used: Iterable[str] = ()) -> None:
        """Record a heartbeat, and which pods were sent pages since the last."""
        traffic = json.dumps(vars(beat.traffic))
        row = (beat.controller, beat.at, traffic, beat.address)
        self._run("REPLACE INTO heartbeats VALUES (?, ?, ?, ?)", *row)
        self._run("DELETE FROM heartbeats WHERE abs(? - at) > ?", beat.at, STALE_SECONDS)
        self._run("DELETE FROM leases WHERE expires <= ?", beat.at)
        names = {*used, *beat.traffic.in_flight}
        for name in names:
            self._run("UPDATE pods SET last_used = ? WHERE name = ?", beat.at, name)
        if names or beat.traffic.queued:
            self.set_fact("last_page", beat.at)

    def leave(self, controller: str) -> None:
        self._run("DELETE FROM heartbeats WHERE controller = ?", controller)

    def put_lease(self, lease: Lease) -> None:
        self._run("REPLACE INTO leases VALUES (?, ?, ?)", lease.name, lease.pods, lease.expires)

    def end_lease(self, name: str) -> bool:
        with self._explained():
            return bool(self._db.execute("DELETE FROM leases WHERE name = ?", (name,)).rowcount)
