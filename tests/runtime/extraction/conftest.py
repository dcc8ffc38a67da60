import asyncio
import json

import pytest

from podbake.runtime.extraction import Extractor
from podbake.runtime.settings import Settings
from tests.support.text_model import TextModel, document_of


@pytest.fixture
def model():
    with TextModel() as server:
        yield server


@pytest.fixture
def extract(model, tmp_path):
    """extract(schema, page, page..., **extract_settings) -> the `structured` value."""

    def run(schema, *pages, **settings):
        extractor = Extractor(Settings(data=tmp_path, extract={"url": model.url, **settings}))
        resolved = extractor.resolve(schema if isinstance(schema, str) else json.dumps(schema))
        return asyncio.run(extractor.extract(document_of(*pages), resolved))

    return run
