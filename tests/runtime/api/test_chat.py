import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.model_server import COMMAND
from tests.support.pod import eventually, pod_in_thread

pytestmark = pytest.mark.slow
CHAT = "/v1/chat/completions"
HELLO = {"model": "whatever", "messages": [{"role": "user", "content": "perché"}]}


@contextmanager
def slow_stream(after_first_event):
    """A server that streams one event, then does as it is told."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = b'{"data": [{"id": "m"}]}'
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                b"Transfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n"
            )
            after_first_event(self)
            self.close_connection = True

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield {"vllm.server_url": f"http://127.0.0.1:{server.server_port}", "vllm.model": "m"}
        server.shutdown()


def test_two_chats_are_in_flight_at_once(tmp_path):
    both = threading.Barrier(2)

    def finish(handler):
        both.wait(300)
        handler.wfile.write(b"0\r\n\r\n")

    with (
        slow_stream(finish) as settings,
        pod_in_thread(tmp_path, settings) as pod,
        ThreadPoolExecutor() as threads,
    ):
        replies = list(threads.map(lambda _: pod.post(CHAT, json=HELLO), range(2)))
    assert [reply.text for reply in replies] == ["data: 1\n\n"] * 2


def test_managed_model_starts_on_demand_and_answers(tmp_path):
    with pod_in_thread(tmp_path, {"vllm.command": COMMAND, "vllm.model": "org/m"}) as pod:
        assert [model["id"] for model in pod.get("/v1/models").json()["data"]] == ["org/m"]
        reply = pod.post(CHAT, json=HELLO).json()
        assert reply["choices"][0]["message"]["content"] == "You said: perché"
        refused = pod.post(CHAT, json=HELLO | {"max_tokens": 10**6})
        assert refused.status_code == 400
        assert "context length" in refused.json()["error"]["message"]
        assert pod.post(CHAT, json=HELLO | {"stream": True}).text.endswith("data: [DONE]\n\n")
        assert pod.post(CHAT, content=b"[").status_code == 400


def test_pod_with_no_model(tmp_path):
    with pod_in_thread(tmp_path) as pod:
        assert pod.get("/v1/models").json()["data"] == []
        assert pod.post(CHAT, json=HELLO).status_code == 503


def test_events_arrive_before_the_reply_ends_and_a_hang_up_reaches_the_server(tmp_path):
    closed = threading.Event()

    def wait_for_hang_up(handler):
        handler.rfile.read(1)
        closed.set()

    with slow_stream(wait_for_hang_up) as settings, pod_in_thread(tmp_path, settings) as pod:
        with pod.stream("POST", CHAT, json=HELLO) as reply:
            lines = reply.iter_lines()
            assert next(lines) == "data: 1"
            assert pod.metric("podbake_pages_queued") == 1
        assert closed.wait(60)
        eventually(lambda: pod.metric("podbake_pages_queued") == 0)


def test_stream_that_breaks_ends_in_an_error_event(tmp_path):
    with slow_stream(lambda _: None) as settings, pod_in_thread(tmp_path, settings) as pod:
        first, last = filter(None, pod.post(CHAT, json=HELLO).text.splitlines())
    assert first == "data: 1"
    assert "did not answer" in json.loads(last.removeprefix("data: "))["error"]["message"]
