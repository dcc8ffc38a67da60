import base64
import json
import os

import pytest

from podbake.core.errors import PodbakeError
from podbake.images.registry.credentials import Credentials, find_credentials

LOGIN = {"auth": base64.b64encode("me:hunter2:é".encode()).decode()}
ME = Credentials("me", "hunter2:é")


@pytest.fixture
def configure(docker_config):
    return lambda **config: (docker_config / "config.json").write_text(json.dumps(config))


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """helper(name, script): a credential helper on PATH, with the server's name in $server."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(name, script):
        path = tmp_path / f"docker-credential-{name}"
        path.write_text(f'#!/bin/sh\n[ "$1" = get ] || exit 9\nserver=$(cat)\n{script}\n')
        path.chmod(0o755)

    return install


def answering(username):
    return f'printf \'{{"Username": "{username}", "Secret": "for %s"}}\' "$server"'


@pytest.mark.parametrize(
    ("key", "registry", "found"),
    [
        ("r.example", "r.example", ME),
        ("https://R.example/v1/", "r.example", ME),
        ("https://index.docker.io/v1/", "docker.io", ME),
        ("r.example", "r.example:5000", None),
        ("r.example.org", "r.example", None),
    ],
)
def test_an_entry_serves_its_own_registry_alone(configure, key, registry, found):
    configure(auths={key: LOGIN})
    assert find_credentials(registry) == found


def test_other_forms_of_an_entry(configure):
    assert find_credentials("a") is None
    configure(
        auths={"a": {"username": "me", "password": "x"}, "b": {"identitytoken": "t"}, "c": {}}
    )
    found = [find_credentials(name) for name in "abc"]
    assert found == [Credentials("me", "x"), Credentials(identity_token="t"), None]
    assert "hunter2" not in repr(ME)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(docker_config, encoding):
    text = json.dumps({"auths": {"a": LOGIN}}, indent=2).replace("\n", "\r\n")
    (docker_config / "config.json").write_bytes(text.encode(encoding))
    assert find_credentials("a") == ME


@pytest.mark.parametrize(
    "text",
    [
        '{"auths": {"a": {"auth": "hunter2"',
        '{"auths": {"a": {"auth": "hunter2"}}}',
        '{"auths": {"a": "hunter2"}}',
        '{"credsStore": 3}',
        '["hunter2"]',
    ],
)
def test_a_broken_config_is_named_and_not_quoted(docker_config, text):
    (docker_config / "config.json").write_text(text)
    with pytest.raises(PodbakeError, match=r"config\.json") as caught:
        find_credentials("a")
    assert "hunter2" not in caught.value.message


def test_a_registrys_helper_comes_before_the_store_and_the_file(configure, helper):
    helper("own", answering("<token>"))
    helper("store", answering("stored"))
    configure(auths={"a": LOGIN, "b": LOGIN}, credHelpers={"a": "own"}, credsStore="store")
    assert find_credentials("a") == Credentials(identity_token="for a")
    assert find_credentials("b") == Credentials("stored", "for b")
    assert find_credentials("docker.io").password == "for https://index.docker.io/v1/"


def test_a_helper_without_an_entry_leaves_it_to_the_file(configure, helper):
    helper("empty", "echo credentials not found in native keychain; exit 1")
    configure(auths={"a": LOGIN}, credsStore="empty")
    assert (find_credentials("a"), find_credentials("b")) == (ME, None)


@pytest.mark.parametrize("script", [None, "echo hunter2; echo hunter2 >&2; exit 1", "echo hunter2"])
def test_a_broken_helper_is_named_and_not_quoted(configure, helper, script):
    if script:
        helper("broken", script)
    configure(credsStore="broken")
    with pytest.raises(PodbakeError, match="docker-credential-broken") as caught:
        find_credentials("a")
    assert "hunter2" not in caught.value.message + caught.value.hint
