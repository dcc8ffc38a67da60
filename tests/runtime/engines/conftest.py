import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.hubs import anyio_backend, hub, no_process_left, offline_hub, settings

__all__ = ["anyio_backend", "hub", "no_process_left", "offline_hub", "settings"]


@pytest.fixture
def no_network(monkeypatch):
    """Sends every download to a proxy of our own, which refuses it. Gives what was asked for.

    So a test's venv and weights must come from fixtures of a wider scope, which are set up first.
    """
    asked = []

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

        do_CONNECT = do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)  # the product must set it
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
        yield asked
        proxy.shutdown()
