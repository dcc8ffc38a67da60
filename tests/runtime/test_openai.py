import asyncio
from email.utils import formatdate

import pytest
from PIL import Image

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.hub import Engines
from podbake.runtime.errors import PageFailed
from podbake.runtime.extraction import Extractor
from podbake.runtime.openai import api_root
from podbake.runtime.settings import Settings
from tests.support.text_model import TextModel, document_of, skip_pauses


@pytest.fixture
def model():
    with TextModel() as running:
        running.reply = lambda body: '{"total": 7}'
        yield running


@pytest.fixture
def pauses(monkeypatch):
    return skip_pauses(monkeypatch)


def deepseek_page(url, tmp_path):
    async def read():
        deepseek = {"server_url": url, "model": "text-model"}
        engines = Engines(Settings(data=tmp_path, deepseek=deepseek))
        try:
            return await engines.get("deepseek").read(Image.new("L", (50, 50)), 0, PageOptions())
        finally:
            await engines.close()

    return asyncio.run(read())


@pytest.mark.parametrize(
    ("retry_after", "pause"),
    [(None, 0.5), ("7", 7), ("86400", 60), ("soon", 0.5), (formatdate(2**33, usegmt=True), 60)],
)
def test_a_page_waits_for_a_busy_server(model, pauses, tmp_path, retry_after, pause):
    model.failures, model.retry_after = [(429, {})], retry_after
    assert deepseek_page(model.url, tmp_path).text == '{"total": 7}'
    assert pauses == [pause]


def test_a_server_that_stays_busy_costs_only_the_page(model, pauses, tmp_path):
    model.failures = [(429, {"detail": "The queue is full"})] * 3
    with pytest.raises(PageFailed, match="HTTP 429: The queue is full"):
        deepseek_page(model.url, tmp_path)
    assert pauses == [0.5, 2]


ADDRESSES = [
    ("/v1", ""),
    ("/v1", "/v1/"),
    ("/v1", "/v1/chat/completions"),
    ("/v1beta/openai", "/v1beta/openai"),
    ("/api", "/api"),
    ("/proxy/v1", "/proxy"),
]


@pytest.mark.parametrize(("root", "given"), ADDRESSES)
def test_extraction_takes_an_address_as_people_give_it(model, tmp_path, root, given):
    model.root = root
    extract = {"url": model.url.removesuffix("/v1") + given, "model": "text-model"}
    extractor = Extractor(Settings(data=tmp_path, extract=extract | {"context_tokens": 8192}))
    result = asyncio.run(extractor.extract(document_of("Total: 7"), extractor.resolve("auto")))
    assert result["fields"] == {"total": 7}


@pytest.mark.parametrize(("root", "given"), ADDRESSES)
def test_an_engine_takes_the_same_addresses(model, tmp_path, root, given):
    model.root = root
    assert deepseek_page(model.url.removesuffix("/v1") + given, tmp_path).text == '{"total": 7}'


def test_an_address_needs_its_scheme():
    with pytest.raises(ValueError, match="must begin with http"):
        api_root("localhost:8000")
