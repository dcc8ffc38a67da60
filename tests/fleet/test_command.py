"""`podbake fleet` and the state file, as far as they go without a provider."""

import json
import socket
import sqlite3
import time
from contextlib import closing

import pytest

from podbake.cli.main import run
from podbake.core.errors import InputError
from podbake.fleet import operations
from podbake.fleet.declaration import declare, standing_spec, withdraw
from podbake.fleet.spec import FleetSpec, make_spec
from podbake.fleet.state import Heartbeat, Phase, Pod, Traffic
from podbake.fleet.store import Store, state_path
from tests.support.fleet_sim import manifest_of


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)  # no heartbeat goes stale, and no age grows
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
    monkeypatch.setenv("PODBAKE_PORT", "0")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.delenv("RUNPOD_API_KEY", raising=False)


@pytest.fixture
def store():
    with closing(Store(state_path("default"))) as opened:
        redeclare(opened, image="lite", min_pods=2, env={"HF_TOKEN": "hidden"})
        yield opened


def redeclare(store, **options):
    spec = make_spec(options, standing_spec(store))
    declare(store, "default", spec, spec.image, manifest_of(), time.time())


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("up", 2, "--image: a new fleet needs it"),
        ("up --image i --min-pods 3 --max-pods 2", 2, "--min-pods 3 is more than --max-pods 2"),
        ("up --image i --min-pods -1", 2, "--min-pods: it must be at least 0"),
        ("up --image i --boot-timeout soon", 2, '--boot-timeout: "soon" is not a duration'),
        ("up --image i --env PODBAKE_PORT=1", 2, "the fleet sets PODBAKE_PORT"),
        ("up --image i --env NOT_SET_HERE", 2, "NOT_SET_HERE: it is not set here"),
        ("up --image i --provider k8s", 2, "Use docker or runpod"),
        ("up --image i --provider runpod --gpu A40", 2, "RunPod needs an API key"),
        ("up --image i --volume ./weights:/weights", 2, "absolute path"),
        ("up --image i --name ../x", 2, "cannot name a fleet"),
        ("up --image i", 1, "no Docker engine answers"),
        ("status", 2, "there is no fleet named default"),
    ],
)
def test_bad_input_is_explained_and_records_nothing(arguments, status, message, capsys, tmp_path):
    assert run(["fleet", *arguments.split()]) == status
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.sqlite"))


def test_every_option_reaches_the_declaration(monkeypatch):
    seen = []
    monkeypatch.setattr(operations, "up", lambda *arguments: seen.extend(arguments))
    monkeypatch.setattr(operations, "status", lambda name: {"pods": []})
    monkeypatch.setenv("COPIED", "ours")
    numbers = {name: str(n) for n, name in enumerate(FleetSpec.model_fields)}
    given = numbers | {"env": "COPIED", "option": "disk=9", "port": "81"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    assert run(["fleet", "up", *flags]) == 0
    _, options, listen_on, _ = seen
    assert (options.pop("env"), options.pop("option")) == ({"COPIED": "ours"}, {"disk": "9"})
    assert {name: str(value).strip("[']") for name, value in options.items()} == {
        name: number for name, number in numbers.items() if name not in ("env", "option")
    }
    assert listen_on == {"port": 81}


def test_the_defaults_in_the_help_are_those_of_a_new_fleet(capsys):
    assert run(["fleet", "up", "--help"]) == 0
    assert "last page. [default: 30m]" in " ".join(capsys.readouterr().out.split())
    spec = make_spec({"image": "i"})
    assert (spec.keep_warm_for, spec.boot_timeout, spec.idle_timeout) == (1800, 900, 300)


def test_a_port_in_use_is_found_before_anything_is_rented(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run(["fleet", "up", "--image", "i", "--port", str(taken.getsockname()[1])]) == 2
    assert "Cannot listen" in capsys.readouterr().err


def test_down_with_a_mistyped_name_is_not_a_success(store, capsys):
    assert run(["fleet", "down", "--name", "defualt"]) == 2
    assert "there is default" in capsys.readouterr().err


def test_status_shows_state_age_load_and_cost(store, capsys):
    now = time.time()
    fault = "other pins: main/pillow is 12.0, not 13.0\x1b[2J"
    store.beat(Heartbeat("me", now, Traffic({"a": 3}, queued=7), "http://127.0.0.1:8000"))
    store.put(
        [
            Pod("a", Phase.READY, "me", now - 5400, now, hourly_cost=0.44),
            Pod("b", Phase.MISMATCHED, "dead", now - 3600, now, hourly_cost=0.5, fault=fault),
        ]
    )
    assert run(["fleet", "status", "--name", "Default"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == [
        "Gateway: http://127.0.0.1:8000",
        "Queued pages: 7. Cost: $0.94 an hour, $1.16 so far",
        "",
        "POD  STATE                  AGE  LOAD  $/HOUR  COST",
        "a    ready                1h30m   3/4    0.44  0.66",
        "b    mismatched (orphan)  1h00m   0/4    0.50  0.50",
        "",
        "b: other pins: main/pillow is 12.0, not 13.0\\x1b[2J",
    ]
    assert run(["fleet", "status", "--json"]) == 0
    printed = capsys.readouterr().out
    assert json.loads(printed)["pods"][0]["load"] == 3
    assert "hidden" not in printed and store.declared().token not in printed


def test_status_says_what_to_do_about_pods_that_nobody_watches(store, capsys):
    store.put([Pod("a", Phase.READY, "dead", time.time(), time.time())])
    assert run(["fleet", "status"]) == 0
    assert capsys.readouterr().out.endswith("and `podbake fleet down` ends them.\n")


def test_options_stand_until_down_and_the_fleet_keeps_its_identity(store):
    first = store.declared()
    redeclare(store, idle_timeout="1.5 M")
    again = store.declared()
    assert (again.spec.min_pods, again.spec.idle_timeout) == (2, 90)
    assert (again.prefix, again.token) == (first.prefix, first.token)
    withdraw(store)
    assert (standing_spec(store), store.declared().spec.env) == (None, {})
    assert store.path.stat().st_mode & 0o077 == 0


def test_a_declaration_cannot_strand_pods_or_a_running_controller(store):
    store.beat(Heartbeat("sibling", time.time()))
    with pytest.raises(InputError, match="running with another --image"):
        redeclare(store, image="ocr")
    store.leave("sibling")
    store.put([Pod("a", Phase.READY, "sibling", 0, 0)])
    with pytest.raises(InputError, match="still has 1 pods on docker"):
        redeclare(store, provider="runpod")
    assert store.declared().spec.image == "lite"


def test_a_newer_or_damaged_state_file_is_refused_and_kept(tmp_path):
    with closing(sqlite3.connect(tmp_path / "newer")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format 2"):
        Store(tmp_path / "newer")
    (tmp_path / "damaged").write_text("not a database " * 20)
    with pytest.raises(InputError, match="not a fleet's state"):
        Store(tmp_path / "damaged")
    assert (tmp_path / "damaged").read_text().startswith("not a database")
