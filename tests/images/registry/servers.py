"""What stands around the real registry: a relay that misbehaves, a token service, a proxy."""

import base64
import hashlib
import http.client
import json
import select
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.registry import PASSWORD, USER, new_certificate

REFRESH_TOKEN = "refresh-0123456789"


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None  # drop the connection after this much of the body


def json_answer(status, document):
    return Answer(status, {"Content-Type": "application/json"}, json.dumps(document).encode())


def error_answer(status, code, message=""):
    return json_answer(status, {"errors": [{"code": code, "message": message}]})


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def length(self):
        return int(self.headers.get("Content-Length", 0))

    def body(self, size=None):
        self.body_was_read = True
        return self.rfile.read(self.length if size is None else size)

    def handle_any(self):
        self.body_was_read = False
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        answer = self.server.answer(self)
        if answer is None:  # drop the connection without a word
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body[: answer.cut_after])
        if answer.cut_after is not None or (self.length and not self.body_was_read):
            self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_CONNECT = handle_any

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Request)
        self.answer = answer
        self.requests = []
        self.address = f"127.0.0.1:{self.server_port}"

    def calls(self, method, part=""):
        return [one for one in self.requests if one[0] == method and part in one[1]]

    def handle_error(self, request, client_address):
        with suppress(ConnectionError):
            raise


@contextmanager
def serving(answer):
    """A server on loopback that gives each request to `answer`."""
    with Server(answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def forward(request, registry, body=None, **changed_headers):
    """The real registry's answer to the request."""
    body = request.body() if body is None else body
    headers = {name: ", ".join(request.headers.get_all(name)) for name in request.headers}
    headers |= {"Content-Length": str(len(body)), **changed_headers}
    with closing(http.client.HTTPConnection("127.0.0.1", registry.port)) as connection:
        connection.request(request.command, request.path, body, headers)
        response = connection.getresponse()
        kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        return Answer(response.status, kept, response.read())


def tunnel_to(registry):
    """A proxy's answer to CONNECT, whatever host is asked for."""

    def answer(request):
        with socket.create_connection(("127.0.0.1", registry.port)) as upstream:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {upstream: request.connection, request.connection: upstream}
            while chunk := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(chunk)

    return answer


def _encode(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


class TokenService:
    """Issues tokens that the real registry verifies, as its token specification describes.

    The user may do anything outside `closed/`; anybody may pull from `public/`.
    """

    def __init__(self, folder):
        self._certificate = new_certificate(folder, "tokens")
        self.lifetime = 300
        self.expired_to_issue = 0

    def settings(self, address):
        names = {"realm": f"http://{address}/token?v=1", "service": "tests", "issuer": "tests"}
        return {"token": {**names, "rootcertbundle": str(self._certificate.path)}}

    def __call__(self, request):
        login = request.headers.get("Authorization")
        if request.command == "POST":
            fields = parse_qs(request.body().decode())
            known = login = fields["refresh_token"] == [REFRESH_TOKEN]
            if not known or fields["grant_type"] != ["refresh_token"]:
                return Answer(400)
        else:
            fields = parse_qs(urlsplit(request.path).query)
            known = login == f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        if login and not known:
            return Answer(401)
        access = []
        for scope in " ".join(fields.get("scope", ())).split():
            kind, name, actions = scope.split(":")
            if name.startswith("closed/"):
                return Answer(403)
            allowed = actions.split(",") if known else ["pull"] * name.startswith("public/")
            access.append({"type": kind, "name": name, "actions": allowed})
        key = "access_token" if request.command == "POST" else "token"
        token = self._sign(access, fields["service"][0])
        return json_answer(200, {key: token, "expires_in": self.lifetime})

    def _sign(self, access, audience):
        now = int(time.time()) - (3600 if self.expired_to_issue else 0)
        self.expired_to_issue = max(0, self.expired_to_issue - 1)
        chain = "".join(self._certificate.path.read_text().splitlines()[1:-1])
        claims = {"iss": "tests", "sub": USER, "aud": audience, "access": access}
        claims |= {"nbf": now - 10, "iat": now, "exp": now + 600}
        claims["jti"] = hashlib.sha256(str(time.monotonic_ns()).encode()).hexdigest()
        parts = ({"typ": "JWT", "alg": "RS256", "x5c": [chain]}, claims)
        signed = ".".join(_encode(json.dumps(part).encode()) for part in parts)
        command = ["openssl", "dgst", "-sha256", "-sign", self._certificate.key]
        signature = subprocess.check_output(command, input=signed.encode())
        return f"{signed}.{_encode(signature)}"
