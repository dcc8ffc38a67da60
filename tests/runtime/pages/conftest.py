import asyncio
from contextlib import closing

import pytest
from PIL import Image

from podbake.runtime.engines.hub import Engines
from podbake.runtime.reader import Reader, ReadOptions
from podbake.runtime.settings import Settings
from tests.support.scans import saved


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """read(picture, bytes or path, **options): the document, by tesseract. Counts its `passes`."""
    settings = Settings(
        data=tmp_path_factory.mktemp("data"), raster_workers=1, tesseract={"instances": 1}
    )
    engines = Engines(settings)
    engine = engines._current(settings.tesseract.kind)
    real = engine.read

    def counted(*arguments):
        read.passes += 1
        return real(*arguments)

    def read(source, **options):
        read.passes = 0
        source = saved(source, compress_level=1) if isinstance(source, Image.Image) else source
        return loop.run(reader.read(source, ReadOptions(**options)))

    engine.read = counted
    with asyncio.Runner() as loop, closing(Reader(settings, engines)) as reader:
        yield read
        loop.run(engines.close())
