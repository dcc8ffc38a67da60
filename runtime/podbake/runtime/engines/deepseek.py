"""DeepSeek-OCR, read through a model server. It needs no venv of its own."""

import re

from PIL.Image import Image

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.blocks import Block, build_page
from podbake.runtime.engines.served import RepairingEngine
from podbake.runtime.results import Box, Page
from podbake.runtime.serving import Endpoint

# The model was trained on these very words.
PROMPT = "<|grounding|>Convert the document to markdown. "
REPAIR_PROMPT = "Extract the text from the document page in reading order."
_SAMPLING = {
    "temperature": 0,
    "skip_special_tokens": False,
    # No 30 tokens twice within 90, but for <td> and </td>.
    "vllm_xargs": {"ngram_size": 30, "window_size": 90, "whitelist_token_ids": [128821, 128822]},
}
_GROUNDING = re.compile(r"<\|ref\|>([^<]*)<\|/ref\|>\s*<\|det\|>([^<]*)<\|/det\|>")
# An end-of-text mark, or a grounding span that the token cap cut in two.
_LEFTOVERS = re.compile(r"<｜[^｜]*｜>|<\|ref\|>[^\n]*\Z|<\|/?(?:ref|det|grounding)\|>")
_GRID = 999


def parse_reply(reply: str, width: int, height: int) -> list[Block]:
    """Markdown, where each block may follow its label and its boxes on a grid of 999."""
    ungrounded, *spans = _GROUNDING.split(reply)
    grounded = zip(spans[::3], spans[1::3], spans[2::3], strict=True)
    blocks = []
    for label, numbers, markdown in [("", "", ungrounded), *grounded]:
        text = _LEFTOVERS.sub("", markdown).strip()
        if label or text:
            blocks.append(Block(label or "text", _box(numbers, width, height), text, text))
    return blocks


def _box(numbers: str, width: int, height: int) -> Box:
    values = [float(number) / _GRID for number in re.findall(r"[0-9]+(?:\.[0-9]+)?", numbers)]
    if not values or len(values) % 4:
        return 0, 0, width, height
    xs, ys = values[::2], values[1::2]
    return min(xs) * width, min(ys) * height, max(xs) * width, max(ys) * height


class DeepseekEngine(RepairingEngine):
    name = "deepseek"

    async def read_once(
        self, endpoint: Endpoint, bitmap: Image, index: int, options: PageOptions
    ) -> Page:
        prompt = REPAIR_PROMPT if options.repair else PROMPT
        reply, facts = await self.ask(endpoint, bitmap, prompt, options, **_SAMPLING)
        facts["markdown"] = True  # its text is Markdown already
        return build_page(parse_reply(reply, *bitmap.size), bitmap, index, facts, gap="\n\n")


ENGINE = DeepseekEngine
