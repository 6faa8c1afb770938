"""What the manual points to exists."""

import re

import pytest
from manual import PAGES, ROOT

ANCHORS = {page.path: page.anchors for page in PAGES}
SOURCE_PATH = re.compile(
    r"(\.ci|benchmarks|cmake|docs|examples|include|python|scripts|src|tests)/[\w./*-]*"
)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    broken = []
    for link in page.links:
        if "://" in link:
            continue
        file, _, anchor = link.partition("#")
        target = (page.path.parent / file).resolve() if file else page.path
        if not target.exists() or (anchor and anchor not in ANCHORS.get(target, ())):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_files_that_are_named_exist(page):
    named = filter(SOURCE_PATH.fullmatch, page.spans)
    assert [path for path in named if not any(ROOT.glob(path))] == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert [str(page) for page in others if str(page) not in readme.links] == []


def test_every_picture_is_shown():
    shown = {(page.path.parent / link).resolve() for page in PAGES for link in page.links}
    pictures = [*ROOT.glob("docs/*.svg"), *ROOT.glob("docs/*.png")]
    assert [picture for picture in pictures if picture not in shown] == []
