"""Surya 2's real client, with a backend that tells what its own hides.

Surya scales the page, prompts, retries, falls back to blocks and parses. Only its transport is
replaced: that one swallows errors, ignores a cut-off reply and cannot be cancelled.
"""

import asyncio
import base64
import io
import math
import re
import threading
from concurrent.futures import wait
from functools import partial
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

from surya.inference import SuryaInferenceManager
from surya.inference.backends import openai_client
from surya.inference.parsers import parse_full_page_html
from surya.inference.prompts import PROMPT_TYPE_HIGH_ACCURACY_BBOX as WHOLE_PAGE
from surya.inference.schema import BatchOutputItem
from surya.layout import LayoutPredictor
from surya.recognition import RecognitionPredictor

from podbake.runtime.errors import OcrError, Unavailable
from podbake.runtime.openai import Endpoint
from podbake.runtime.quality import find_cutoff
from podbake.runtime.workers.completion import Reply, complete
from podbake.runtime.workers.protocol import Job, Json, WorkerError
from podbake.runtime.workers.surya_accents import AccentRepair, mark_lost

_BLOCKS_AT_ONCE = 8


class _Abandon(BaseException):
    """Passes through surya's `except Exception`, which would retry and then give an empty page."""

    def __init__(self, error: OcrError) -> None:
        self.error = error


def _encode(turns: threading.Semaphore, image: Any) -> str:
    """The pixels of surya's PNG, compressed faster. In turns, so that the first leaves early."""
    with turns:
        image.save(buffer := io.BytesIO(), format="PNG", compress_level=1)
    return base64.b64encode(buffer.getbuffer()).decode("ascii")


class _PageBackend:
    """Surya's backend for one page, which remembers what happened to its requests."""

    def __init__(self, model: "_Surya", job: Job) -> None:
        self._model = model
        self._job = job
        self.replies: list[Reply] = []
        self.used: list[Reply] = []  # those that the page's text comes from
        self.failure: OcrError | None = None
        self.whole_page: Reply | None = None
        self.repaired: list[int] = []
        self.replay: str | None = None

    def generate(self, batch: list[Any]) -> list[Any]:
        if self.replay is not None:
            return [BatchOutputItem(self.replay, 0, False, metadata=batch[0].metadata)]
        whole_page = batch[0].prompt_type == WHOLE_PAGE
        if whole_page:
            batch[0].max_tokens = self._job.options["max_tokens"] or batch[0].max_tokens
        completions = SimpleNamespace(create=self._create)
        outputs: list[Any] = openai_client.chat_completions_batch(
            batch,
            client=SimpleNamespace(chat=SimpleNamespace(completions=completions)),
            model_name="",
            max_workers=_BLOCKS_AT_ONCE,
            max_retries=self._model.max_retries,
        )
        by_text = {reply.text: reply for reply in self.replies}
        self.used = [by_text[output.raw] for output in outputs if not output.error]
        if whole_page and self.used:
            self.whole_page = self.used[0]
        return outputs

    def _create(self, timeout: float, **body: Any) -> Any:
        options, accents = self._job.options, self._model.accents
        # Guided decoding would begin its grammar again, so a layout is not resumed.
        continuations = 0 if "response_format" in body else options["continuations"]
        server = options["server"]
        key = server["headers"].get("Authorization", "").removeprefix("Bearer ")
        request = complete(
            Endpoint(server["url"], server["name"], key),
            body | ({"return_token_ids": True} if accents else {}),
            continuations,
            self._mend,
        )
        future = asyncio.run_coroutine_threadsafe(request, self._model.loop)
        while not wait([future], timeout=0.25).done:
            if self._job.cancelled.is_set():
                future.cancel()
                raise _Abandon(WorkerError("The page was cancelled"))
        try:
            reply = future.result()
        except OcrError as error:
            self.failure = error
            if isinstance(error, Unavailable):
                raise _Abandon(error) from None
            raise
        if reply.truncated:  # half a tag would pass for text
            reply.text = re.sub(r"<[^<>]*\Z", "", reply.text)
        self.replies.append(reply)
        logprobs = SimpleNamespace(content=[{"logprob": value} for value in reply.logprobs])
        choice = SimpleNamespace(message=SimpleNamespace(content=reply.text), logprobs=logprobs)
        usage = SimpleNamespace(completion_tokens=reply.tokens)
        return SimpleNamespace(choices=[choice], usage=usage)

    def _mend(self, text: str, token_ids: list[int]) -> str:
        if not self._model.accents:
            return mark_lost(text)
        mended, count = self._model.accents.mend(text, token_ids)
        self.repaired.append(count)
        return mended


class _Surya:
    def __init__(self, config: Json) -> None:
        self.info = {"version": version("surya-ocr"), "device": "server"}
        self.max_retries: int = config["max_retries"]
        repair = config["repair_accents"]
        self.accents = AccentRepair(config["tokenizer"], config["weights"]) if repair else None
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        openai_client.encode_image_b64 = partial(_encode, threading.Semaphore(config["encoders"]))

    def read(self, job: Job) -> Json:
        try:
            return _PageReading(_PageBackend(self, job), job.image()).read(job.options["by_blocks"])
        except _Abandon as abandoned:
            raise abandoned.error from None


class _PageReading:
    def __init__(self, backend: _PageBackend, image: Any) -> None:
        self._backend = backend
        self._image = image
        self._manager = SuryaInferenceManager(method="vllm")
        self._manager.backend = backend
        self._recognise = RecognitionPredictor(self._manager)
        self._facts: Json = {}

    def read(self, by_blocks: bool) -> Json:
        backend = self._backend
        blocks = [] if by_blocks else self._recognise([self._image])[0].blocks
        whole = backend.whole_page
        marked_up = parse_full_page_html(whole.text) if whole else []
        fell_back = not (whole and backend.used and backend.used[0] is whole)
        # To surya, a reply with no blocks in it is a good, empty page.
        if by_blocks or (whole and whole.text and not marked_up and not fell_back):
            blocks, fell_back = self._by_blocks(), True
        if not fell_back:
            self._facts["dropped_blocks"] = len(marked_up) - len(blocks)
            for block in blocks:
                # Surya takes these for figures, and throws their text away.
                if block.raw_label == "Complex-Block":
                    block.html = marked_up[block.reading_order].html
        elif not blocks or any(block.error for block in blocks):
            blocks = self._salvage(whole if marked_up else None)
        return self._result(blocks, fell_back)

    def _by_blocks(self) -> Any:
        layouts = LayoutPredictor(self._manager)([self._image])
        return self._recognise([self._image], layouts)[0].blocks

    def _salvage(self, looping: Reply | None) -> Any:
        """Block by block failed too. What came before the page's loop is all that there is."""
        backend = self._backend
        if looping:
            cutoff = find_cutoff(looping.text)
            backend.replay = looping.text[: cutoff.at if cutoff else None] + "</div>"
            backend.used, self._facts["repeat_detected"] = [looping], True
            return self._recognise([self._image])[0].blocks
        if backend.failure:
            raise backend.failure
        said = backend.replies[0].text.strip()
        if said == "[]":
            return []
        raise WorkerError(
            f"The model's reply holds no blocks: {said[:100]!r}"
            if said
            else "The model said nothing",
            "Check that the server's model is Surya 2.",
        )

    def _result(self, blocks: list[Any], fell_back: bool) -> Json:
        backend = self._backend
        # Surya reports 1.0 for what it has no confidence in at all.
        rated = backend.replay is None and all(r.logprobs for r in backend.used if r.text)
        attempts = {
            "calls": sum(reply.calls for reply in backend.replies),
            "tokens": sum(reply.tokens for reply in backend.replies),
            "resumed": sum(reply.resumed for reply in backend.replies),
            "truncated": any(reply.truncated for reply in backend.used),
        }
        facts = self._facts | {
            "model_attempts": attempts | {"complete": not attempts["truncated"]},
            "read_by_blocks": fell_back and backend.replay is None,
            "no_confidence": not rated and backend.replay is None,
            "accents_repaired": sum(backend.repaired),
        }
        return {
            "facts": facts,
            "blocks": [
                {
                    "label": block.label,
                    "polygon": block.polygon,
                    "html": block.html,
                    "conf": round(block.confidence, 4) if rated and block.html else None,
                }
                for block in sorted(blocks, key=lambda block: block.reading_order)
                if all(math.isfinite(value) for corner in block.polygon for value in corner)
            ],
        }


load = _Surya
