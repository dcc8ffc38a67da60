"""A signed Debian archive on loopback, for real apt: the minimal base's packages, and small ones.

It also stands in for Debian's snapshot service, by that service's documented /mr and /file routes.
"""

import functools
import hashlib
import json
import os
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from podbake.core.platform import AMD64
from podbake.core.progress import SILENT
from podbake.images.base.apt import Archives
from podbake.images.downloads import downloaded
from podbake.resolver.base_lock import read_base_lock
from podbake.resolver.loader import BUILT_IN

_SUITES = {
    "bookworm": "debian",
    "bookworm-updates": "debian",
    "bookworm-security": "debian-security",
}


def _output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


class Deb:
    def __init__(self, path, file=None):
        self.content = path.read_bytes()
        self.control = _output("dpkg-deb", "--field", path).decode()
        fields = dict(line.partition(": ")[::2] for line in self.control.splitlines())
        self.name, self.version = fields["Package"], fields["Version"]
        self.file = file or f"pool/main/{self.name}_{self.version}_all.deb"
        self.sha1, self.sha256 = (
            hashlib.new(kind, self.content).hexdigest() for kind in ("sha1", "sha256")
        )

    @property
    def stanza(self):
        place = f"Filename: {self.file}\nSize: {len(self.content)}\nSHA256: {self.sha256}\n"
        return self.control + place


@functools.cache
def real_packages(cache):
    """Those of the base that podbake ships, without its Python."""
    pins = read_base_lock(BUILT_IN / "lite/base.lock").sets["base"].pins.values()
    assert not Archives("bookworm", AMD64, cache, SILENT).fetch(pins)
    return [Deb(downloaded(pin.sha256, cache), pin.file) for pin in pins]


class Signer:
    def __init__(self, home):
        self._gpg = ("gpg", "--homedir", home, "--batch", "--passphrase", "")
        _output(*self._gpg, "--quick-generate-key", "archive@example.invalid", "ed25519", "sign")
        self.keyring = Path(home, "keyring.gpg")
        self.keyring.write_bytes(_output(*self._gpg, "--export"))

    def sign(self, text):
        return _output(*self._gpg, "--clearsign", input=text.encode())


@contextmanager
def new_signer():
    with tempfile.TemporaryDirectory() as home:  # short, as gpg puts a socket there
        try:
            yield Signer(home)
        finally:
            _output("gpgconf", "--homedir", home, "--kill", "gpg-agent")


class Archive:
    def __init__(self, signer, packages):
        self.signer, self.url, self.requests = signer, None, []
        self.listed = {suite: {} for suite in _SUITES}
        self.listed["bookworm"] = {deb.name: deb for deb in packages}
        self.snapshots, self._files = [], None

    def add(self, name, version="1", *, suite="bookworm", control="", postinst=None):
        """It installs /usr/bin/NAME, which prints its version. An older one leaves the suite."""
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "root")
            files = {
                "DEBIAN/control": f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
                f"Maintainer: tests <tests@example.invalid>\n{control}Description: a sample\n",
                f"usr/bin/{name}": f"#!/bin/sh\n# {os.urandom(8).hex()}\necho {name} {version}\n",
                **({"DEBIAN/postinst": f"#!/bin/sh -e\n{postinst}\n"} if postinst else {}),
            }
            for path, text in files.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(text)
                (root / path).chmod(0o755)
            _output("dpkg-deb", "--root-owner-group", "--build", root, f"{root}.deb")
            deb = self.listed[suite][name] = Deb(Path(f"{root}.deb"))
        self._files = None
        return deb

    def _published(self):
        files = {}
        for suite, top in _SUITES.items():
            debs = self.listed[suite].values()
            listing = "\n".join(deb.stanza for deb in debs).encode()
            entry = "main/binary-amd64/Packages"
            release = (
                f"Suite: {suite}\nCodename: {suite}\nDate: {formatdate(usegmt=True)}\n"
                "Architectures: amd64\nComponents: main\n"
                f"SHA256:\n {hashlib.sha256(listing).hexdigest()} {len(listing)} {entry}\n"
            )
            files[f"/{top}/dists/{suite}/InRelease"] = self.signer.sign(release)
            files[f"/{top}/dists/{suite}/{entry}"] = listing
            files |= {f"/{top}/{deb.file}": deb for deb in debs}
        return files

    def answer(self, path):
        self.requests.append(path)
        self._files = self._files or self._published()
        for deb in self.snapshots:
            if path == f"/snapshot/mr/binary/{deb.name}/{deb.version}/binfiles":
                return json.dumps({"result": [{"architecture": "all", "hash": deb.sha1}]}).encode()
            if path == f"/snapshot/file/{deb.sha1}":
                return deb.content
        found = self._files.get(path)
        return getattr(found, "content", found)


@contextmanager
def served(archive):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            body = archive.answer(unquote(self.path))
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body or b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        archive.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield archive
        finally:
            server.shutdown()
            thread.join()
