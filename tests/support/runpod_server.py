"""A stand-in for RunPod's REST API v2, written from its OpenAPI files and guides.

Its pods are paths of the same server, which answer /readyz and /v1/manifest.
"""

import base64
import itertools
import json
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

KEY = "test-key"
_FIELDS = {"name", "image", "templateId", "gpu", "cloud", "disk", "ports", "env", "args"}
_FIELDS |= {"registry", "dataCenterIds", "mounts"}
_GPU_FIELDS = {"id", "count", "minCudaVersion", "allowedCudaVersions"}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        with self.server.lock:
            reply = self.server.answer(self.command, self.path, self.headers, body)
        if reply is None:
            return
        status, content, *headers = reply
        kind = "application/json"
        if status >= 400:
            kind = "application/problem+json"
            content = {"title": HTTPStatus(status).phrase, "status": status, "detail": content}
        payload = b"" if status == 204 else json.dumps(content).encode()
        self.send_response(status)
        for name, value in [("Content-Type", kind), ("Content-Length", len(payload)), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class RunPodServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, manifest=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pod_url = self.url + "/proxy/{id}"
        self.manifest, self.lock, self._ids = manifest, threading.Lock(), itertools.count()
        self.pods, self.requests = {}, []  # each request: method, path, body
        self.capacity, self.forbidden, self.balance = {"A40": 100}, set(), 10
        # For a method, what its next requests meet: a reply, or "lost" (done, but not answered).
        self.faults = {"GET": [], "POST": [], "DELETE": []}
        self.other_images = {}  # manifests, by pod
        self.limited_until, self.over_limit = 0, 0
        self.page_size = 1000

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, **fields):
        pod = {"id": f"pod{next(self._ids)}", "name": name, "status": "PROVISIONING", "cost": 0.44}
        self.pods[pod["id"]] = pod | {"runtime": None, "env": {}} | fields
        return self.pods[pod["id"]]

    def answer(self, method, path, headers, body):
        if path.startswith("/proxy/"):
            return self._proxy(*path.split("/", 3)[2:], headers)
        self.requests.append((method, path, json.loads(body or "null")))
        if headers["Authorization"] != f"Bearer {KEY}":
            return 401, "The key is not valid"
        if (wait := self.limited_until - time.monotonic()) > 0:
            self.over_limit += 1
            seconds = int(wait) + 1
            return (
                429,
                "Slow down",
                ("Retry-After", seconds),
                ("RateLimit", f'"minute";r=0;t={seconds}'),
            )
        fault = self.faults[method].pop(0) if self.faults[method] else None
        if fault not in (None, "lost"):
            return fault
        reply = self._api(method, path, self.requests[-1][2])
        return None if fault else reply

    def _api(self, method, path, body):
        if (method, path) == ("POST", "/v2/pods"):
            return self._create(body)
        if method == "GET" and path.startswith("/v2/pods?"):
            [cursor] = parse_qs(path.partition("?")[2])["cursor"]
            return self._page(int(base64.b64decode(cursor)))
        if (method, path) == ("GET", "/v2/pods"):
            for pod in self.pods.values():
                steps = {"PROVISIONING": "STARTING", "STARTING": "RUNNING"}
                pod["status"] = steps.get(pod["status"], pod["status"])
            return self._page(0)
        if method == "DELETE" and self.pods.pop(path.removeprefix("/v2/pods/"), None):
            return 204, None
        return 404, "No such pod"

    def _page(self, start):
        pods, end = json.loads(json.dumps(list(self.pods.values()))), start + self.page_size
        cursor = base64.b64encode(b"%d" % end).decode() if end < len(pods) else None
        paging = {"hasNextPage": bool(cursor), "nextCursor": cursor}
        return 200, {"pods": pods[start:end], "pagination": paging}

    def _create(self, body):
        gpu = body.get("gpu", {})
        if body.keys() - _FIELDS or gpu.keys() - _GPU_FIELDS or not body.get("name"):
            return 422, "The body is malformed"
        if not isinstance(body.get("disk", 1), int) or body.get("cloud") not in (
            "SECURE",
            "COMMUNITY",
        ):
            return 422, "The body is malformed"
        if self.balance <= 0:
            return 402, "No balance"
        if gpu["id"] in self.forbidden:
            return 403, "That pool is not allowed"
        if not self.capacity.get(gpu["id"]):
            return 400, "No capacity"
        self.capacity[gpu["id"]] -= 1
        return 201, dict(self.add(**body))

    def _proxy(self, pod_id, route, headers):
        pod = self.pods.get(pod_id)
        if not pod or pod["status"] != "RUNNING":
            return 502, "The pod does not answer"
        if route == "readyz":
            return 200, {"ok": True, "state": "ready"}
        if headers["Authorization"] != f"Bearer {pod['env']['PODBAKE_API_TOKEN']}":
            return 401, "Wrong token"
        return 200, self.other_images.get(pod_id, self.manifest).model_dump(mode="json")
