"""Where the transport must not do as urllib3 does by itself."""

import errno
import gzip
import http.client
import ssl
import threading
from itertools import repeat

import pytest

from podbake.images.registry.transport import Interrupted, RegistryError, Response, Transport
from tests.images.registry.servers import Answer, Server
from tests.support.registry import PROXIED_NAME, new_certificate


def send(server, path="/", method="GET", headers=None, body=()):
    url = f"http://{server.address}{path}"
    return Transport(server.address).send(method, url, headers or {}, body)


def test_a_signed_address_is_sent_byte_for_byte(serve):
    server, path = serve(lambda request: Answer(200)), "/a%2fb/../c?sig=%2b%3D|[x]&part=100%"
    with send(server, path):
        ((_, seen, headers),) = server.requests
    assert seen == path
    assert "Transfer-Encoding" not in headers


def test_a_blob_labelled_as_gzip_stays_compressed(serve):
    blob = gzip.compress(b"layer")
    with send(serve(lambda request: Answer(200, {"Content-Encoding": "gzip"}, blob))) as response:
        assert response.read_all(1000) == blob


def test_a_connection_is_kept_unless_much_was_left_unread(serve):
    ports = []

    def answer(request):
        ports.append(request.client_address[1])
        return Answer(200, {}, bytes(int(request.path[1:])))

    server = serve(answer)
    transport = Transport(server.address)
    for size in (0, 10, 1 << 20, 10):
        with transport.send("GET", f"http://{server.address}/{size}", {}):
            pass
    assert ports[0] == ports[1] == ports[2] != ports[3]


def test_a_disk_that_fails_is_not_taken_for_the_network(serve):
    def body():
        yield b"half"
        raise OSError(errno.EIO, "Input/output error")

    server = serve(lambda request: request.body() and None)
    with pytest.raises(OSError, match="Input/output error"):
        send(server, method="PUT", headers={"Content-Length": "8"}, body=body())


def test_an_early_refusal_is_heard_through_tls(tmp_path, monkeypatch):
    certificate = new_certificate(tmp_path, "server")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.path))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.path, certificate.key)
    with Server(lambda request: Answer(401)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        url, headers = f"https://{server.address}/", {"Content-Length": str(1 << 30)}
        body = repeat(bytes(1 << 20), 1 << 10)
        with Transport(server.address).send("PUT", url, headers, body) as response:
            assert response.status == 401


def test_a_broken_connection_is_told_without_the_query(serve):
    with pytest.raises(Interrupted, match="broke") as caught:
        send(serve(lambda request: None), "/blob?sig=signature")
    assert "signature" not in caught.value.message


@pytest.mark.parametrize(
    ("proxy", "cause"),
    [
        ("{}", "cannot reach .*407"),
        ("socks5://{}", "HTTPS_PROXY is not usable"),
        ("http://me:secret@127.0.0.1:port", "HTTPS_PROXY is not usable"),
    ],
)
def test_a_proxy_that_does_not_serve_is_a_clear_error(serve, monkeypatch, proxy, cause):
    monkeypatch.setenv("HTTPS_PROXY", proxy.format(serve(lambda request: Answer(407)).address))
    with pytest.raises(RegistryError, match=cause):
        Transport(PROXIED_NAME).send("GET", f"https://{PROXIED_NAME}/v2/", {})


def test_a_response_can_be_made_from_http_clients(serve):
    server = serve(lambda request: Answer(200, {"Location": "there"}, b"body"))
    connection = http.client.HTTPConnection(server.address)
    connection.request("GET", "/")
    with Response(f"http://{server.address}/", connection.getresponse(), connection, None) as made:
        assert (made.status, made.headers["location"], made.read_all(9)) == (200, "there", b"body")
    assert connection.sock is None
