"""Passwords, tokens, certificates and proxies, against the real registry."""

import base64
import json
import socket
import subprocess

import pytest

from podbake.core.errors import InputError
from podbake.images.daemon import load
from podbake.images.registry import parse_reference, pull, push
from podbake.images.registry.credentials import Credentials
from podbake.images.registry.repository import BlobInfoCache
from podbake.images.registry.transport import RegistryError
from tests.images.registry.servers import (
    REFRESH_TOKEN,
    Answer,
    TokenService,
    error_answer,
    forward,
    serving,
    tunnel_to,
)
from tests.images.samples import image_of, new_name, new_tar, new_tars, tars_of
from tests.support.registry import (
    PASSWORD,
    PROXIED_NAME,
    USER,
    log_in,
    new_certificate,
    registry_server,
)

pytestmark = pytest.mark.image
BASIC = f"Basic {Credentials(USER, PASSWORD).basic}"


def round_trip(name, cache):
    tars = [new_tar(), new_tar(2 << 20)]
    push(image_of(tars), name, cache)
    assert tars_of(pull(name, cache)) == tars


def test_skopeo_and_docker_read_what_was_pushed(secure_registry, engine, cache, tmp_path):
    name, image = f"{secure_registry.address}/{new_name()}", image_of(new_tars(3))
    push(image, name, cache, sbom=b"{}")
    command = ["skopeo", "copy", f"--src-creds={USER}:{PASSWORD}", "--src-tls-verify=false"]
    subprocess.run([*command, f"docker://{name}", f"oci:{tmp_path}/copy"], check=True)
    assert image.digest in (tmp_path / "copy" / "index.json").read_text()
    pulled = engine.images.pull(name, auth_config={"username": USER, "password": PASSWORD})
    assert pulled.id == image.config_digest


def test_what_docker_pushed_is_pulled(secure_registry, engine, cache):
    name, tars = f"{secure_registry.address}/{new_name()}", new_tars(2)
    load(image_of(tars), name)
    engine.images.push(name, auth_config={"username": USER, "password": PASSWORD})
    assert tars_of(pull(name, cache)) == tars


def test_an_unknown_authority_is_refused_until_it_is_named(
    locked_registry, docker_config, cache, monkeypatch
):
    name = f"{locked_registry.address}/{new_name()}"
    log_in(docker_config, locked_registry.address)
    with pytest.raises(RegistryError, match="not trusted") as caught:
        round_trip(name, cache)
    assert f"certs.d/{locked_registry.address}/ca.crt" in caught.value.hint
    monkeypatch.setenv("SSL_CERT_FILE", str(locked_registry.certificate.path))
    round_trip(name, cache)


def test_an_authority_saved_on_windows_and_one_that_is_none(secure_registry, docker_config, cache):
    name = f"{secure_registry.address}/{new_name()}"
    path = docker_config / "certs.d" / secure_registry.address / "ca.crt"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    round_trip(name, cache)
    path.write_text("not a certificate")
    with pytest.raises(InputError, match=r"ca\.crt"):
        pull(name, cache)


def test_a_client_certificate(tmp_path, docker_config, cache):
    client = new_certificate(tmp_path, "client")
    with registry_server(tmp_path / "registry", tls=True, client_authority=client) as registry:
        folder = registry.trust(docker_config)
        with pytest.raises(RegistryError, match=r"(?i)certificate|broke"):
            round_trip(f"{registry.address}/sample", cache)
        (folder / "client.cert").write_bytes(client.path.read_bytes())
        (folder / "client.key").write_bytes(client.key.read_bytes())
        round_trip(f"{registry.address}/sample", cache)


@pytest.mark.parametrize(
    ("config", "hint"),
    [
        ({}, "log in with `docker login"),
        ({"credsStore": "absent"}, "docker-credential-absent did not run"),
        (None, "your rights"),
    ],
)
def test_a_refusal_says_what_to_do(secure_registry, docker_config, cache, config, hint):
    log_in(docker_config, secure_registry.address, "wrong-password")
    if config is not None:
        (docker_config / "config.json").write_text(json.dumps(config))
    with pytest.raises(RegistryError, match="HTTP 401") as caught:
        round_trip(f"{secure_registry.address}/sample", cache)
    assert hint in caught.value.hint


def test_nothing_listening_is_a_clear_error(cache):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RegistryError, match=r"cannot reach 127.*refused"):
            pull(f"127.0.0.1:{closed.getsockname()[1]}/sample", cache)


def test_a_proxy_is_used_and_learns_no_password(
    locked_registry, docker_config, serve, cache, monkeypatch
):
    proxy = serve(tunnel_to(locked_registry))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{proxy.address}")
    locked_registry.trust(docker_config, PROXIED_NAME)
    log_in(docker_config, PROXIED_NAME)
    round_trip(f"{PROXIED_NAME}/{new_name()}", cache)
    for method, target, headers in proxy.requests:
        assert (method, target) == ("CONNECT", f"{PROXIED_NAME}:443")
        assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
        assert "Authorization" not in headers


@pytest.fixture
def guarded(relay, docker_config):
    """Has the relay ask for the password before it gives a request to the function passed."""
    log_in(docker_config, relay.address)

    def guard(answer):
        challenge = Answer(401, {"WWW-Authenticate": 'Basic realm="tests"'})
        relay.answer = lambda request: (
            answer(request) if request.headers["Authorization"] == BASIC else challenge
        )

    return guard


def test_the_password_does_not_follow_blobs_to_a_storage_host(
    guarded, serve, open_registry, name, cache
):
    storage = serve(lambda request: forward(request, open_registry))

    def answer(request):
        if "/blobs/" in request.path:
            return Answer(307, {"Location": f"http://{storage.address}{request.path}"})
        return forward(request, open_registry)

    guarded(answer)
    round_trip(name, cache)
    assert {method for method, _, _ in storage.requests} == {"GET", "HEAD", "POST", "PATCH", "PUT"}
    assert not any("Authorization" in headers for _, _, headers in storage.requests)


def test_a_storage_host_cannot_ask_for_the_password(guarded, serve, name, cache):
    storage = serve(lambda request: Answer(401, {"WWW-Authenticate": challenge}))
    challenge = f'Bearer realm="http://{storage.address}/token"'
    guarded(lambda request: Answer(307, {"Location": f"http://{storage.address}/x?sig=signature"}))
    with pytest.raises(RegistryError, match="HTTP 401") as caught:
        pull(name, cache)
    assert [(path, "Authorization" in headers) for _, path, headers in storage.requests] == [
        ("/x?sig=signature", False)
    ]
    assert "signature" not in caught.value.message


def test_a_password_that_the_registry_quotes_is_not_shown(guarded, name, cache):
    guarded(lambda request: error_answer(403, "DENIED", f"no: {BASIC} {PASSWORD}\x1b[2J"))
    with pytest.raises(RegistryError, match=r"no: Basic \*\*\* \*\*\*\[2J"):
        pull(name, cache)


@pytest.fixture(scope="module")
def token_servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    service = TokenService(folder)
    with (
        serving(service) as issuer,
        registry_server(folder, auth=service.settings(issuer.address)) as registry,
    ):
        yield service, issuer, registry


@pytest.fixture
def tokens(token_servers, docker_config):
    service, issuer, registry = token_servers
    service.lifetime, service.expired_to_issue = 300, 0
    issuer.requests.clear()
    log_in(docker_config, registry.address)
    return token_servers


def test_one_token_serves_a_push_and_another_its_mounts(tokens, cache):
    _, issuer, registry = tokens
    name, image = f"{registry.address}/{new_name()}", image_of(new_tars(8))
    push(image, name, cache)
    assert len(issuer.requests) == 1
    assert push(image, f"{name}/child", cache).mounted == image.layers
    assert len(issuer.requests) == 3


def test_a_repository_that_may_not_be_read_is_not_mounted_from(tokens, cache):
    address, image = tokens[2].address, image_of(new_tars(2))
    BlobInfoCache(parse_reference(f"{address}/closed/parent"), cache).record(image)
    assert push(image, f"{address}/{new_name()}", cache).uploaded == image.layers


def test_a_token_is_renewed_before_it_expires(tokens, cache):
    service, issuer, registry = tokens
    service.lifetime = 1e-9
    push(image_of(new_tars(1)), f"{registry.address}/{new_name()}", cache)
    assert len(issuer.requests) == 8  # one for each request but the first


def test_a_token_that_expires_mid_upload_is_renewed(tokens, serve, docker_config, cache):
    _, issuer, registry = tokens
    expired = set()

    def answer(request):
        token = request.headers["Authorization"]
        if request.command == "PATCH" and not expired:
            expired.add(token)
        if token in expired:  # as the registry does it: at once, without reading the body
            return forward(request, registry, b"", Authorization="Bearer expired")
        return forward(request, registry)

    relay = serve(answer)
    log_in(docker_config, relay.address)
    tars, name = [new_tar(8 << 20)], f"{relay.address}/{new_name()}"
    push(image_of(tars), name, cache)
    assert len(issuer.requests) == 2
    assert tars_of(pull(name, cache)) == tars


def test_renewal_is_bounded(tokens, cache):
    service, issuer, registry = tokens
    service.expired_to_issue = 100
    with pytest.raises(RegistryError, match="HTTP 401"):
        round_trip(f"{registry.address}/{new_name()}", cache)
    assert len(issuer.requests) == 2


def test_an_identity_token(tokens, docker_config, cache):
    address = tokens[2].address
    config = {"auths": {address: {"identitytoken": REFRESH_TOKEN}}}
    (docker_config / "config.json").write_text(json.dumps(config))
    round_trip(f"{address}/{new_name()}", cache)


def test_a_public_image_needs_no_login_nor_a_working_helper(tokens, docker_config, cache):
    name, image = f"{tokens[2].address}/public/{new_name()}", image_of(new_tars(1))
    push(image, name, cache)
    (docker_config / "config.json").write_text('{"credsStore": "absent"}')
    assert pull(name, cache).digest == image.digest
    with pytest.raises(RegistryError, match="HTTP 401"):
        push(image_of(new_tars(1)), name, cache)


def test_a_wrong_password_gets_no_token(tokens, docker_config, cache):
    log_in(docker_config, tokens[2].address, "wrong-password")
    with pytest.raises(RegistryError, match="gave no token for repository:sample:pull"):
        pull(f"{tokens[2].address}/sample", cache)
