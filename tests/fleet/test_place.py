"""A fleet belongs to one account. tests/fleet/test_docker.py tries a second Docker engine."""

import time
from contextlib import closing

import pytest

from podbake.core.errors import InputError
from podbake.fleet import operations
from podbake.fleet.declaration import declare
from podbake.fleet.providers.runpod import RunPodProvider
from podbake.fleet.spec import make_spec
from podbake.fleet.state import Phase, Pod
from podbake.fleet.store import Store, state_path
from tests.support import runpod_server
from tests.support.fleet_sim import manifest_of
from tests.support.runpod_server import RunPodServer

SPEC = make_spec({"image": "vllm", "provider": "runpod", "gpu": ["A40"]})


@pytest.fixture
def use(monkeypatch):
    """use(account, key): the commands now reach that account. Gives its place."""

    def use(account, key):
        def provider(spec):
            opened = RunPodProvider(spec, account.url, account.pod_url)
            opened.poll_seconds, opened.resolve = 0.05, lambda _: ("vllm", manifest_of())
            return opened

        monkeypatch.setenv("RUNPOD_API_KEY", key)
        monkeypatch.setattr(runpod_server, "KEY", key)
        monkeypatch.setattr(operations, "open_provider", provider)
        return provider(SPEC).place

    return use


@pytest.fixture
def accounts():
    with RunPodServer(manifest_of()) as ours, RunPodServer() as other:
        yield ours, other


@pytest.fixture(params=["recorded", "of version 0.1.0"])
def store(request, tmp_path, monkeypatch, accounts, use):
    """A fleet with one running pod in the first account."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PODBAKE_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ours = accounts[0]
    with closing(Store(state_path("default"))) as opened:
        declare(opened, "default", SPEC, "vllm", manifest_of(), time.time())
        if request.param == "recorded":
            opened.set_fact("place", use(ours, "first-key"))
        declared = opened.declared()
        pod = ours.add(declared.prefix + "a", status="RUNNING", env=declared.pod_env())
        url = ours.pod_url.format(id=pod["id"])
        opened.put([Pod(pod["name"], Phase.READY, "gone", 0, 0, id=pod["id"], url=url)])
        yield opened


def test_another_account_is_refused_and_nothing_is_forgotten(store, accounts, use):
    before = store.fleet()
    use(accounts[1], "other-key")
    with pytest.raises(InputError, match="has none of its pods") as raised:
        operations.down("default")
    assert "-key" not in raised.value.message
    with pytest.raises(InputError, match="has none of its pods"):
        operations.up("default", {}, {"host": "127.0.0.1", "port": 0})
    assert (store.fleet(), accounts[1].pods) == (before, {})


def test_a_new_key_of_the_same_account_will_do(store, accounts, use):
    use(accounts[0], "second-key")
    operations.down("default")
    assert (accounts[0].pods, store.fleet().pods) == ({}, ())
    use(accounts[1], "other-key")
    operations.down("default")  # with nothing rented, the fleet belongs nowhere


def test_pods_that_were_ended_by_hand_do_not_block_down(store, accounts, use):
    accounts[0].pods.clear()
    use(accounts[0], "first-key")
    operations.down("default")
    assert store.fleet().pods == ()
