"""The docs' reference tables say what the models do."""

from typing import Literal

import pytest
from pydantic import BaseModel, Field

from podbake.runtime.settings import keys
from scripts.reference import DOCS, reference, refreshed


class Part(BaseModel):
    """A part."""

    size: int = Field(ge=1, le=2000, description="Kept in <data>, as `<a|b>`")


class Whole(BaseModel):
    mode: Literal["on", "off"] | None = Field("on", alias="the-mode", description="Whether.")
    parts: dict[str, Part] = Field({}, description="The parts")


def test_no_page_is_stale():
    pages = {path.name: path.read_text(encoding="utf-8") for path in DOCS.rglob("*.md")}
    stale = [name for name, page in pages.items() if refreshed(page) != page]
    assert not stale, "Run .venv/bin/python scripts/reference.py"


def test_each_setting_stands_once():
    page = (DOCS / "settings.md").read_text(encoding="utf-8")
    assert [key for key in keys.fields() if page.count(f"\n| `{key}` |") != 1] == []


def test_only_what_lies_between_the_markers_is_rewritten():
    page = f"Before\n<!-- reference: {__name__}.Whole -->\n{{}}<!-- end of reference -->\nAfter"
    fresh = refreshed(page.format("stale\n"))
    assert fresh == page.format(f"\n{reference(Whole)}\n\n") == refreshed(fresh)
    assert "| `the-mode` | `on`, `off` | `on` | Whether. |" in fresh
    assert "### `[parts.NAME]`\n\nA part.\n" in fresh
    row = r"| `size` | whole number from 1 up to 2,000 | required | Kept in \<data>, as `<a\|b>`. |"
    assert row in fresh


def test_a_key_needs_a_description():
    class Bare(BaseModel):
        count: int = 0

    with pytest.raises(ValueError, match="count has no description"):
        reference(Bare)
