"""Granite-Docling, read through a model server. It needs no venv of its own."""

from PIL.Image import Image

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.blocks import build_page
from podbake.runtime.engines.doctags import has_elements, parse_doctags
from podbake.runtime.engines.served import RepairingEngine
from podbake.runtime.results import Page
from podbake.runtime.serving import Endpoint

PROMPT = "Convert this page to docling."  # the model was trained on these very words
# The tags are special tokens, which vLLM would drop, or else set apart with spaces.
_KEEP_TAGS = {"skip_special_tokens": False, "spaces_between_special_tokens": False}
# It has no plainer prompt, and greedy decoding would fall into the same loop.
_REPAIR_SAMPLING = {"temperature": 0.2, "top_p": 0.95, "seed": 0}
_UNTAGGED = (
    "The reply has no DocTags, so blocks and cells may run together. The server must serve "
    "Granite-Docling, and honour skip_special_tokens."
)


class GraniteEngine(RepairingEngine):
    name = "granite"

    async def read_once(
        self, endpoint: Endpoint, bitmap: Image, index: int, options: PageOptions
    ) -> Page:
        sampling = _KEEP_TAGS | (_REPAIR_SAMPLING if options.repair else {"temperature": 0})
        reply, facts = await self.ask(endpoint, bitmap, PROMPT, options, **sampling)
        page = build_page(parse_doctags(reply, *bitmap.size), bitmap, index, facts)
        if page.text and not has_elements(reply):
            page.warn("untagged", _UNTAGGED)
        return page


ENGINE = GraniteEngine
