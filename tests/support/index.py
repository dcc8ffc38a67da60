"""A package index on loopback that serves a folder, as PEP 503 says."""

import base64
import hashlib
import re
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def _fragment(self, file):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        return f"#sha256={digest}" if self.server.states_hashes else ""

    def _date(self, file):
        day = self.server.dates.get(file.name)
        return f' data-upload-time="{day}T12:00:00Z"' if day else ""

    def _page(self, project):
        links = [
            f'<a href="/files/{quote(file.name)}{self._fragment(file)}" '
            f'data-size="{file.stat().st_size}"{self._date(file)}>{file.name}</a>'
            for file in sorted(self.server.folder.iterdir())
            if re.sub(r"[_.]", "-", file.name.split("-")[0]) == project
        ]
        self._reply(200 if links else 404, "\n".join(links).encode(), Content_Type="text/html")

    def do_GET(self):
        server, given = self.server, self.headers.get("Authorization")
        server.requests.append((self.path, given))
        _, kind, name, *_ = unquote(self.path).split("/")
        if server.login and given != "Basic " + base64.b64encode(server.login.encode()).decode():
            self._reply(401, WWW_Authenticate='Basic realm="index"')
        elif kind == "simple":
            self._page(name)
        elif server.files_at:
            self._reply(302, Location=server.files_at + self.path)
        elif server.failures and "python-httpx" in self.headers["User-Agent"]:
            server.failures -= 1
            self._reply(503)
        else:
            self._reply(200, (server.folder / name).read_bytes())

    do_HEAD = do_GET


def company_certificate(folder):
    """Returns (the authority's certificate, the server's certificate, its key)."""

    def make(name, *options):
        command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("authority")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make("server", "-CA", "authority.pem", "-CAkey", "authority.key", *extensions)
    return folder / "authority.pem", folder / "server.pem", folder / "server.key"


@contextmanager
def package_index(folder, *, login=None, files_at=None, certificate=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.folder, server.login, server.files_at = folder, login, files_at
    server.requests, server.failures, server.states_hashes = [], 0, True
    server.dates = {}  # of upload, by file name
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.root = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
    server.url = f"{server.root}/simple"
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


@contextmanager
def served_folder(folder):
    """The address of a plain web server over that folder."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
