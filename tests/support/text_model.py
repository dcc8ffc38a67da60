"""A stand-in for a text model behind vLLM's OpenAI routes, and pages for it to read.

It follows the wire contract: the key, /v1/models, the context's limit, max_tokens and usage.
Its "model" copies the value of each `Label: value` line whose label the schema asks for.
"""

import io
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image, ImageDraw, ImageFont

from podbake.runtime.results import Document, Line, Page

LINE_HEIGHT = 20


def document_of(*pages):
    """What an engine returns for pages with these texts; line N has its top at N x LINE_HEIGHT."""
    built = [
        Page(
            index=index,
            text=text,
            width=600,
            height=800,
            lines=[
                Line(text=line, bbox=(10, n * LINE_HEIGHT, 590, (n + 1) * LINE_HEIGHT))
                for n, line in enumerate(text.splitlines())
            ],
        )
        for index, text in enumerate(pages)
    ]
    return Document(engine="test", num_pages=len(pages), text="\n\n".join(pages), pages=built)


def scan_of(*lines):
    """A PNG of these lines."""
    page = Image.new("L", (1100, 160 + 70 * len(lines)), 255)
    font = ImageFont.truetype("DejaVuSans.ttf", 36)
    for number, line in enumerate(lines):
        ImageDraw.Draw(page).text((80, 80 + 70 * number), line, font=font, fill=0)
    encoded = io.BytesIO()
    page.save(encoded, "PNG")
    return encoded.getvalue()


def copy_labelled(body):
    schema = body["response_format"]["json_schema"]["schema"]
    fields = {}
    for name, wanted in schema.get("properties", {}).items():
        label = re.escape(name.replace("_", " "))
        values = re.findall(rf"^{label}: *(.+)$", body["messages"][1]["content"], re.I | re.M)
        if "number" in wanted["type"] and "string" not in wanted["type"]:
            values = [float(value.replace(".", "").replace(",", ".")) for value in values]
        fields[name] = values if "array" in wanted["type"] else next(iter(values), None)
    return json.dumps(fields)


def in_turn(*replies):
    """A model that gives these replies, then keeps to the last."""
    waiting = [reply if isinstance(reply, str) else json.dumps(reply) for reply in replies]
    return lambda body: waiting.pop(0) if len(waiting) > 1 else waiting[0]


def skip_pauses(monkeypatch):
    """The client no longer waits between tries. Gives the list of the pauses that it wanted."""
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("podbake.runtime.openai.sleep", sleep)
    return pauses


def _tokens(text):
    return -(-len(text) // 4)


class TextModel:
    def __init__(self):
        self.reply = copy_labelled
        self.names = ["text-model"]
        self.key = None
        self.context = 8192
        self.states_context = True
        self.cuts_silently = False  # as Ollama does
        self.formats = ("json_schema", "json_object")
        self.failures = []  # (status, body) for the next chat requests
        self.retry_after = None  # sent with each 429
        self.root = "/v1"
        self.requests = []
        self.paths = []

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, authorization, body):
        self.paths.append(path)
        if self.key and authorization != f"Bearer {self.key}":
            return 401, {"error": "Unauthorized"}
        if path == f"{self.root}/models":
            stated = {"max_model_len": self.context} if self.states_context else {}
            return 200, {"data": [{"id": name, **stated} for name in self.names]}
        if path != f"{self.root}/chat/completions":
            return 404, {"detail": "Not Found"}
        self.requests.append(body)
        return self.failures.pop(0) if self.failures else self._complete(body)

    def _complete(self, body):
        if body["model"] not in self.names:
            return _error(404, f"The model `{body['model']}` does not exist.")
        constraint = body.get("response_format")
        if constraint and constraint["type"] not in self.formats:
            return _error(400, f"response_format {constraint['type']} is not supported")
        if unknown := re.search(r'"format": "(?!date")([^"]*)"', json.dumps(constraint)):
            return _error(400, f"Unknown format: {unknown[1]}")
        prompt = sum(_tokens(message["content"]) for message in body["messages"])
        room = self.context - body["max_tokens"]
        if prompt > room and not self.cuts_silently:
            return _error(400, f"This model's maximum context length is {self.context} tokens.")
        if prompt > room:
            system, user = body["messages"][:2]
            kept = user["content"][(prompt - room) * 4 :]
            body, prompt = {**body, "messages": [system, {**user, "content": kept}]}, room
        text = self.reply(body)
        choice = {
            "message": {"role": "assistant", "content": text[: body["max_tokens"] * 4]},
            "finish_reason": "length" if _tokens(text) > body["max_tokens"] else "stop",
        }
        return 200, {"choices": [choice], "usage": {"prompt_tokens": prompt}}


def _error(status, message):
    return status, {"error": {"message": message, "type": "BadRequestError", "code": status}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.model.answer(
            self.path, self.headers.get("Authorization"), json.loads(sent or "null")
        )
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if status == 429 and self.server.model.retry_after:
            self.send_header("Retry-After", self.server.model.retry_after)
        with suppress(ConnectionError):  # the client gave up
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
