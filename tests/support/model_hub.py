"""A stand-in for Hugging Face's routes that list and serve files, which can cut a download."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


def _entry(name, content):
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    entry = {"type": "file", "path": name, "size": len(content), "oid": blob}
    if name.endswith(".safetensors"):
        entry |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(content).hexdigest()}}
    return entry


class ModelHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.heads = {}, {}  # files by model and commit; a commit by model
        self.loose = {}  # files of no model, by path
        self.requests = []  # each one's path and headers
        self.sent = 0  # bytes of files
        self.cuts = []  # for each of the next downloads, the bytes after which it is dropped
        self.ranges, self.corrupt = True, False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, model, files, commit=None):
        commit = commit or hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[model, commit], self.heads[model] = files, commit
        return commit

    def find(self, path):
        """JSON or a file's bytes. Raises KeyError for what it lacks."""
        if asked := re.fullmatch(r"/api/models/(.+)/(revision|tree)/([^/]+)", path):
            model, route, revision = asked.groups()
            commit = self.heads[model] if revision == "main" else revision
            entries = [_entry(*file) for file in self.commits[model, commit].items()]
            return entries if route == "tree" else {"sha": commit}
        if asked := re.fullmatch(r"/(.+)/resolve/(\w+)/(.+)", path):
            return self.commits[asked[1], asked[2]][asked[3]]
        return self.loose[path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers))
        try:
            content = hub.find(unquote(self.path))
        except KeyError:
            return self._send(404, b"")
        if not isinstance(content, bytes):
            return self._send(200, json.dumps(content).encode())
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        if start and start >= len(content):
            return self._send(416, b"")
        content = (content[::-1] if hub.corrupt else content)[start:]
        cut = hub.cuts.pop(0) if hub.cuts else None
        hub.sent += len(content[:cut])
        return self._send(206 if start else 200, content, cut)

    def _send(self, status, content, cut=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:cut])

    def log_message(self, *_):
        pass
