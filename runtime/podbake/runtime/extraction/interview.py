"""Getting valid fields for one text out of a model: ask, check, ask again, split."""

import asyncio
from dataclasses import dataclass
from typing import Any

from podbake.runtime.errors import BadRequest, OcrError
from podbake.runtime.extraction import prompts
from podbake.runtime.extraction.check_digits import format_named
from podbake.runtime.extraction.parts import estimate_tokens, halve, split
from podbake.runtime.extraction.schema import Schema
from podbake.runtime.extraction.subschemas import for_part, for_server
from podbake.runtime.extraction.text_index import TextIndex
from podbake.runtime.extraction.text_model import Chat, Overflow, Reply, Shortened
from podbake.runtime.extraction.validation import drop_forbidden_nulls, explain, violations
from podbake.runtime.quality import find_cutoff
from podbake.runtime.tasks import BackgroundTasks

_PARTS_AT_ONCE = 4
_ROOM_FOR_CORRECTION = 300  # tokens
_SMALLEST_PART = 64  # tokens
_SPLITS_FOR_LONG_REPLY = 5


@dataclass(frozen=True)
class Answer:
    raw: str
    fields: Any = None  # None if the reply could not be parsed
    fault: str = ""


class Interview:
    def __init__(self, chat: Chat, schema: Schema, index: TextIndex, *, check: bool) -> None:
        self._chat = chat
        self._schema = schema
        self._index = index
        self._check = check
        self._turns = asyncio.Semaphore(_PARTS_AT_ONCE)
        self._whole = schema.json_schema
        self._part = for_part(schema.json_schema)

    async def answers(self, text: str) -> list[Answer]:
        """One answer for each part of the text, in order."""
        while True:
            try:
                return await self._split_to_fit(text)
            except Shortened as shortened:
                # Other parts may have lost too little to notice, so all are asked again.
                self._chat.context = min(shortened.kept, self._chat.context * 3 // 4)

    async def _split_to_fit(self, text: str) -> list[Answer]:
        preamble = estimate_tokens(prompts.instructions(self._schema, partial=True))
        room = self._chat.context - self._chat.max_tokens - preamble - _ROOM_FOR_CORRECTION
        if room < _SMALLEST_PART:
            raise BadRequest(
                f"Schema {self._schema.name!r} leaves no room for text "
                f"in a context of {self._chat.context} tokens",
                "Use a smaller schema, or set PODBAKE_EXTRACT_CONTEXT_TOKENS to the model's own.",
            )
        parts = split(text, room)
        return await self._each(parts, partial=len(parts) > 1, splits=0)

    async def _each(self, parts: list[str], *, partial: bool, splits: int) -> list[Answer]:
        tasks = BackgroundTasks(on_failure=lambda _: None)  # the first failure is raised here
        asked = [self._answer(p, partial=partial, splits=splits) for p in parts if p.strip()]
        try:
            answered = await asyncio.gather(*map(tasks.start, asked))
        finally:
            await tasks.cancel()
        return [answer for answers in answered for answer in answers]

    async def _answer(self, text: str, *, partial: bool, splits: int) -> list[Answer]:
        can_split = estimate_tokens(text) >= 2 * _SMALLEST_PART
        asked = prompts.question(self._schema, text, partial=partial)
        try:
            reply = await self._ask(asked, partial)
        except Overflow as error:
            if can_split:
                return await self._each(halve(text), partial=True, splits=splits)
            raise OcrError(
                f"Even a few lines do not fit the extraction model's context: {error}",
                "Use a smaller schema, or lower PODBAKE_EXTRACT_MAX_TOKENS.",
            ) from error
        answer = self._judge(reply, partial)
        # More rows than one reply can hold: fewer lines give fewer rows, unless it is a loop.
        too_many_rows = answer.fields is None and reply.cut_off and "[" in reply.text
        worth_splitting = too_many_rows and can_split and not find_cutoff(reply.text)
        if worth_splitting and splits < _SPLITS_FOR_LONG_REPLY:
            return await self._each(halve(text), partial=True, splits=splits + 1)
        if answer.fault and self._check:
            return [await self._retry(asked, answer, partial)]
        return [answer]

    async def _retry(self, asked: list[prompts.Message], first: Answer, partial: bool) -> Answer:
        room = self._chat.context - self._chat.max_tokens
        messages = prompts.correction(asked, first.raw, first.fault)
        if sum(estimate_tokens(message["content"]) for message in messages) > room:
            messages = prompts.correction(asked, "", first.fault[: _ROOM_FOR_CORRECTION * 2])
        try:
            second = self._judge(await self._ask(messages, partial), partial)
        except Overflow:
            return first
        return first if second.fields is None and first.fields is not None else second

    async def _ask(self, messages: list[prompts.Message], partial: bool) -> Reply:
        schema = self._part if partial else self._whole
        async with self._turns:
            return await self._chat.ask(messages, for_server(schema))

    def _judge(self, reply: Reply, partial: bool) -> Answer:
        schema = self._part if partial else self._whole
        try:
            fields = prompts.fields_in(reply.text, is_list="array" in schema.get("type", ()))
        except ValueError as error:
            cut = f"it was cut off at {self._chat.max_tokens} tokens, and " * reply.cut_off
            return Answer(reply.text, fault=f"The reply is not JSON: {cut}{error}")
        if not self._check:
            return Answer(reply.text, fields)
        fields = drop_forbidden_nulls(schema, fields)
        # A wrong check digit that the text has too is the OCR's or the document's. Told of it,
        # a model would make up a code that passes.
        faults = [
            error
            for error in violations(schema, fields)
            if not (_is_check_digit(error) and self._index.find(error.instance))
        ]
        return Answer(reply.text, fields, explain(faults))


def _is_check_digit(error: Any) -> bool:
    return (error.validator == "format" and bool(format_named(error.validator_value))) or any(
        map(_is_check_digit, error.context)
    )
