import io

import pytest
from PIL import Image

from podbake.runtime.pages.formats import HEAD_BYTES, IMAGE_FORMATS, SUFFIXES, is_document, is_pdf
from podbake.runtime.pages.images import ImageFile
from tests.support.scans import SCANS


@pytest.mark.parametrize("suffix", sorted(set(SUFFIXES) - {".pdf", ".heic", ".heif"}))
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_each_listed_format_is_recognised_and_read(tmp_path, suffix, mode):
    Image.new(mode, (40, 30)).save(path := tmp_path / f"scan{suffix}")
    content = path.read_bytes()
    assert is_document(content[:HEAD_BYTES])
    assert not is_pdf(content[:100] + b"%PDF-1.7")
    assert suffix in IMAGE_FORMATS[Image.open(io.BytesIO(content)).format].suffixes
    assert ImageFile(io.BytesIO(content), 10_000).render(0, 72, 10_000).size == (40, 30)


def test_heic_is_recognised():
    assert is_document((SCANS / "phone_it.heic").read_bytes()[:HEAD_BYTES])


@pytest.mark.parametrize(
    "head", [b"", b"BMW 320d, sold in May 2020", b"P1 is the priority\n", b"\0\0\0\x18ftypmp42"]
)
def test_other_files_are_no_documents(head):
    assert not is_document(head)
