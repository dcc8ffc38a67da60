"""The manual's links lead somewhere, and its profiles are real ones."""

import re
import tomllib
from pathlib import Path

import pytest

from podbake import pipeline
from podbake.resolver.loader import load_profile
from podbake.resolver.profile_reading import read_profile_file
from tests.support import ROOT

PAGES = {
    path: path.read_text(encoding="utf-8")
    for pattern in ("README.md", "docs/*.md", "examples/**/README.md")
    for path in sorted(ROOT.glob(pattern))
}
BLOCKS = [
    (path, block)
    for path, text in PAGES.items()
    for block in re.findall(r"(?ms)^```toml\n(.*?)^```", text)
]
# A whole profile begins with its path, and any other file with its name.
WHOLE = re.compile(r"# (profiles/[\w-]+)/profile\.toml")
OTHER_FILE = re.compile(r"# (?!\S*profile\.toml)\S+\.(toml|lock)\b")
OUT_OF_REACH = re.compile(r'example\.com|"cu\d{3}"|(?m:^(project|requirements-file|find-links) =)')


def prose(text):
    return re.sub(r"(?ms)^```.*?^```", "", text)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(PAGES[page]))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`\n]*`", "", prose(PAGES[page]))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_names_every_page():
    named = {target for _, target, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - named == set()


def test_every_key_shown_is_one_of_a_profile():
    for page, block in BLOCKS:
        document = tomllib.loads(block)
        if not OTHER_FILE.match(block):
            read_profile_file(page, document={"format": 2, **document})


@pytest.mark.image
@pytest.mark.parametrize(
    "page", sorted({page.name for page, block in BLOCKS if WHOLE.match(block)})
)
def test_every_whole_profile_locks_if_its_sources_can_be_reached(page, tmp_path):
    shown = {
        tmp_path / named[1]: block
        for path, block in BLOCKS
        if path.name == page and (named := WHOLE.match(block))
    }
    for folder, block in shown.items():
        folder.mkdir(parents=True)
        Path(folder, "profile.toml").write_text(block, encoding="utf-8")
    assert [load_profile(folder).name for folder in shown]
    for folder in (folder for folder, block in shown.items() if not OUT_OF_REACH.search(block)):
        pipeline.lock(folder)
        assert pipeline.lock(folder, check=True).passed
