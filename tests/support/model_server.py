"""A stand-in for vLLM that serves Surya 2, DeepSeek-OCR, Granite-Docling or a text model.

It follows their wire contracts and really reads the image that it is sent, with tesseract. A token
is one character, and its id the code point. Use it in a test's process, as `ModelServer`, or as a
program with `vllm serve`'s arguments. It needs only the standard library, so it runs in an image.
"""

import argparse
import base64
import functools
import html
import itertools
import json
import os
import select
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SURYA = "datalab-to/surya-ocr-2"
DEEPSEEK = "deepseek-ai/DeepSeek-OCR-2"
GRANITE = "ibm-granite/granite-docling-258M"
COMMAND = (sys.executable, os.path.abspath(__file__))  # for the setting vllm.command
LOGPROB = -0.05
PROMPTS = {
    "OCR this image to HTML. Each block is a div with data-label and data-bbox "
    "(x0 y0 x1 y1, normalized 0-1000).": "page",
    'Output the layout of this image as JSON. Each entry is a dict with "label", "bbox", and '
    '"count" fields. Bbox is x0 y0 x1 y1, normalized 0-1000.': "layout",
    "OCR this block image to HTML.": "block",
    "<|grounding|>Convert the document to markdown. ": "grounded",
    "Extract the text from the document page in reading order.": "plain",
    "Convert this page to docling.": "doctags",
}
MODES = {
    "ok": "reads the page",
    "cut": "stops every reply after 300 tokens",
    "loop-greedy": "loops on a whole page at temperature 0",
    "loop": "loops on a whole page, but not on blocks or DeepSeek's repair prompt",
    "loop-always": "loops on every prompt",
    "accents": "decodes accented letters as bytes, with the right token ids",
    "no-logprobs": "gives no logprobs",
    "prose": "describes a whole page in place of marking it up",
    "prose-always": "does so for every prompt",
    "empty": "gives empty replies",
    "http-400": "refuses every request",
    "http-500": "fails every request",
    "not-json": "answers with a web page",
    "drop": "closes the connection without an answer",
    "hang": "never answers",
    "engine-dead": "fails a request, and /health from then on, as vLLM does when its engine dies",
}
_CORES = threading.Semaphore(2)


def as_bytes(text):
    """As a byte-level decoder reads it. The bytes that do not print stand at U+0100 and on."""
    unprinted = [*range(33), *range(127, 161), 173]
    byte_of = {chr(byte): byte for byte in range(256) if byte not in unprinted}
    byte_of |= {chr(256 + place): byte for place, byte in enumerate(unprinted)}
    pieces = (bytes([byte_of[each]]) if each in byte_of else each.encode() for each in text)
    return b"".join(pieces).decode(errors="replace")


def write_tokenizer(path):
    """This server's vocabulary with a byte-level decoder: the fault that loses Surya's accents."""
    decoder = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    vocabulary = {chr(number): number for number in range(0x2100)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "\0"}
    with open(path, "w", encoding="utf-8") as stream:
        json.dump(
            {"version": "1.0", "added_tokens": [], "decoder": decoder, "model": model}, stream
        )
    return path


@functools.lru_cache(maxsize=64)
def read_lines(png):
    """Each line of the picture: its text, and its box in thousandths."""
    width, height = struct.unpack("!II", png[16:24])
    with _CORES:
        table = subprocess.run(
            ["tesseract", "-", "-", "-l", "ita", "--psm", "6", "tsv"],
            input=png,
            capture_output=True,
            check=True,
            env=os.environ | {"OMP_THREAD_LIMIT": "1"},
        ).stdout.decode()
    rows = [row.split("\t") for row in table.splitlines()[1:]]
    lines = []
    for _, group in itertools.groupby(rows, key=lambda row: row[2:5]):
        first, *words = group
        if text := " ".join(word[11] for word in words).strip():
            x, y, w, h = map(int, first[6:10])
            corners = (x / width, y / height, (x + w) / width, (y + h) / height)
            lines.append((text, [round(corner * 1000) for corner in corners]))
    return lines


def mark_up(task, lines):
    if task == "block":
        return "<br>".join(html.escape(text) for text, _ in lines)
    if task == "plain":
        return "\n".join(text for text, _ in lines)
    if task == "grounded":
        return "\n\n".join(f"<|ref|>text<|/ref|><|det|>[{box}]<|/det|>\n{t}" for t, box in lines)
    if task == "doctags":
        places = ("".join(f"<loc_{edge // 2}>" for edge in box) for _, box in lines)
        return "<doctag>" + "\n".join(
            f"<text>{place}{text}</text>" for (text, _), place in zip(lines, places, strict=True)
        )
    boxes = [" ".join(map(str, box)) for _, box in lines]
    if task == "layout":
        return json.dumps([{"label": "Text", "bbox": box, "count": 100} for box in boxes])
    return "\n".join(
        f'<div data-bbox="{box}" data-label="Text"><p>{html.escape(text)}</p></div>'
        for (text, _), box in zip(lines, boxes, strict=True)
    )


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


class ModelServer(ThreadingHTTPServer):
    """`reply(body)` may script a reply's text; None leaves it to the server.

    With `latency`, a reply takes at least that long in one of `slots`. With `read_once`, every
    page gets the first one's text, so that a benchmark does not measure tesseract.
    """

    request_queue_size = 256

    def __init__(
        self,
        name=SURYA,
        mode="ok",
        *,
        key="",
        latency=0.0,
        slots=0,
        read_once=False,
        reply=None,
        context=18000,
        port=0,
    ):
        assert mode in MODES, mode
        super().__init__(("127.0.0.1", port), _Handler)
        self.name, self.mode, self.key, self.reply, self.context = name, mode, key, reply, context
        self.latency, self.read_once = latency, read_once
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []  # their bodies; an image is left out once it has been read
        self.spans = []  # when each request held a slot
        self.running = 0
        self.engine_dead = False
        self.on_request = lambda: None
        self._slots = threading.Semaphore(slots) if slots else nullcontext()
        self._counting = threading.Lock()
        self._first_lines = None
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def tasks(self):
        """What each request asked for: a value of PROMPTS, or "chat"."""
        return [_task(body) for body in self.requests]

    @contextmanager
    def slot(self):
        with self._slots:
            started = time.monotonic()
            with self._counting:
                self.running += 1
            try:
                yield started
            finally:
                with self._counting:
                    self.running -= 1
                self.spans.append((started, time.monotonic()))

    def complete(self, body):
        if body.get("model") not in (None, "", self.name):
            raise Refusal(404, f"The model `{body['model']}` does not exist.")
        if self.mode in ("http-400", "http-500", "engine-dead"):
            self.engine_dead = self.mode == "engine-dead"
            raise Refusal(
                400 if self.mode == "http-400" else 500, "the test server was told to fail"
            )
        last = body["messages"][-1]
        resuming = body.get("continue_final_message") and body.get("add_generation_prompt") is False
        written = last["content"].rstrip() if resuming else ""
        prompt_tokens = len(written) + sum(len(text_of(m)) // 4 for m in body["messages"][:1])
        room = self.context - prompt_tokens
        cap = body.get("max_tokens") or room
        if not 0 < cap <= room:
            raise Refusal(400, f"This model's maximum context length is {self.context} tokens.")
        cap = min(cap, 300) if self.mode == "cut" else cap
        rest = self._whole_reply(body)[len(written) :]
        return self._completion(body, rest[:cap], len(rest) > cap, prompt_tokens)

    def _whole_reply(self, body):
        if self.reply and (scripted := self.reply(body)) is not None:
            return scripted
        task = _task(body)
        if self.mode == "empty":
            return ""
        if task == "chat":
            return f"You said: {text_of(body['messages'][0])}"
        whole_page = task in ("page", "grounded", "doctags")
        if self.mode == "prose-always" or (self.mode == "prose" and whole_page):
            return "The picture shows a document."
        if not (self.read_once and self._first_lines):
            lines = self._first_lines = read_lines(image_of(body))
        else:
            lines = self._first_lines
        if (
            self.mode == "loop-always"
            or (self.mode == "loop" and whole_page)
            or (self.mode == "loop-greedy" and whole_page and not body.get("temperature"))
        ):
            start = mark_up(task, lines[:2])
            start = start.removesuffix("</p></div>").removesuffix("</text>").removesuffix("]")
            return start + " ai sensi di legge" * 2000
        return mark_up(task, lines)

    def _completion(self, body, text, cut, prompt_tokens):
        shown = as_bytes(text) if self.mode == "accents" else text
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": shown},
            "finish_reason": "length" if cut else "stop",
            "logprobs": None,
            "token_ids": list(map(ord, text)) if body.get("return_token_ids") else None,
        }
        if body.get("logprobs") and self.mode != "no-logprobs":
            entries = [{"token": t, "logprob": LOGPROB, "top_logprobs": []} for t in shown]
            choice["logprobs"] = {"content": entries}
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(text)}
        return {
            "id": f"chatcmpl-{len(self.requests)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self.name,
            "choices": [choice],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }


def _parts(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(message):
    return "".join(part["text"] for part in _parts(message) if part["type"] == "text")


def _task(body):
    return PROMPTS.get(text_of(body["messages"][0]), "chat")


def image_of(body):
    part = _parts(body["messages"][0])[0]
    url = part.get("image_url", {}).get("url", "")
    if not url.startswith("data:image/png;base64,"):
        raise Refusal(400, "The image must come first, as a PNG in a data URL.")
    return base64.b64decode(url.partition(",")[2])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/health":
            self._send(503 if self.server.engine_dead else 200, b"")
        elif self.path == "/spans":  # not vLLM's: for the benchmark
            self._send(200, self.server.spans)
        elif self._admitted("/v1/models"):
            name, context = self.server.name, self.server.context
            model = {"id": name, "object": "model", "root": name, "max_model_len": context}
            self._send(200, {"object": "list", "data": [model]})

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self._admitted("/v1/chat/completions"):
            try:
                body = json.loads(content)
                _task(body)
                self._chat(body)
            except Refusal as refusal:
                self._refuse(refusal.status, refusal.message)
            except (ValueError, LookupError, TypeError) as error:
                self._refuse(400, f"Malformed request: {error!r}")

    def _chat(self, body):
        server = self.server
        server.requests.append(body)
        with server.slot() as started:
            server.on_request()
            if server.mode in ("drop", "hang"):
                self._wait(float("inf") if server.mode == "hang" else 0)
                self.close_connection = True
                return
            completion = server.complete(body)
            _parts(body["messages"][0])[0].pop("image_url", None)
            self._wait(started + server.latency)
        if server.mode == "not-json":
            self._send(200, b"<html>Sign in to continue</html>", "text/html")
        elif body.get("stream"):
            self._stream(completion)
        else:
            self._send(200, completion)

    def _wait(self, until):
        """Like vLLM, give up a request whose client has hung up."""
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        while (left := until - time.monotonic()) > 0 and not self.server.closing.is_set():
            if watch.poll(min(left, 0.2) * 1000):
                return

    def _stream(self, completion):
        choice = completion["choices"][0]
        deltas = [(choice["message"], None), ({}, choice["finish_reason"])]
        chunk = {"id": completion["id"], "object": "chat.completion.chunk"}
        events = [
            json.dumps(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]})
            for delta, end in deltas
        ]
        content = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        self._send(200, content.encode(), "text/event-stream")

    def _admitted(self, path):
        key = self.server.key
        if key and self.headers.get("Authorization") != f"Bearer {key}":
            self._send(401, {"error": "Unauthorized"})
        elif self.path != path:
            self._send(404, {"detail": "Not Found"})
        else:
            return True
        return False

    def _refuse(self, status, message):
        kind = "InternalServerError" if status == 500 else "BadRequestError"
        error = {"message": message, "type": kind, "param": None, "code": status}
        self._send(status, {"error": error})

    def _send(self, status, content, kind="application/json"):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", nargs="?", default=SURYA)
    parser.add_argument("--served-model-name")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-model-len", type=int, default=18000)
    parser.add_argument("--mode", choices=MODES, default="ok")
    parser.add_argument("--once", help="a file that a request creates; once it exists, start as ok")
    parser.add_argument("--latency", type=float, default=0)
    parser.add_argument("--slots", type=int, default=0)
    parser.add_argument("--read-once", action="store_true")
    parser.add_argument("--load-until", help="refuse connections until this file exists")
    parser.add_argument("--crash", help="print this and exit, in place of serving")
    options, _ = parser.parse_known_args()
    # Like vLLM's EngineCore, this child lives on if only its parent is killed.
    if "--gpu-memory-utilization" in sys.argv:  # a pod started it, and will end the group
        subprocess.Popen(["sleep", "86400"])
    print(f"INFO loading {options.model}", flush=True)
    while options.load_until and not os.path.exists(options.load_until):
        time.sleep(0.02)
    if options.crash:
        sys.exit(options.crash)
    server = ModelServer(
        options.served_model_name or options.model,
        "ok" if options.once and os.path.exists(options.once) else options.mode,
        key=os.environ.get("VLLM_API_KEY", ""),
        latency=options.latency,
        slots=options.slots,
        read_once=options.read_once,
        context=options.max_model_len,
        port=options.port,
    )
    if options.once:
        server.on_request = lambda: open(options.once, "a").close()
    print(f"INFO serving at {server.url}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
