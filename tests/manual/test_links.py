"""What the manual points to exists: pages, anchors, files and keywords."""

import inspect
import re

import pytest

import cudnn_py as dnn
from tests.helpers import ROOT
from tests.manual.pages import PAGES, anchors, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def links(page):
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


@each_page
def test_links_and_anchors(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= linked


def found_in_pages(pattern):
    """With the page of each. The pattern must still match the manual's style."""
    found = [(page.name, match) for page in PAGES for match in re.findall(pattern, prose(page))]
    assert found
    return found


def test_paths_in_the_checkout():
    """A path starts at the top of the checkout, or at that of the package."""
    for page, path in found_in_pages(r"`((?:[\w.]+/)+(?:\w+\.(?:py|pyi|txt|json|toml|md))?)`"):
        tops = [top for top in (ROOT, ROOT / "cudnn_py") if (top / path.partition("/")[0]).is_dir()]
        is_made_later = path.startswith(("build/", ".venv/"))
        assert is_made_later or not tops or any((top / path).exists() for top in tops), (page, path)


def test_keywords_of_public_calls():
    for page, (name, arguments) in found_in_pages(rf"`(?:dnn\.)?({'|'.join(dnn.__all__)})\(([^`]*=[^`]*)\)`"):
        keywords = set(re.findall(r"(\w+)=", arguments))
        assert keywords <= set(inspect.signature(getattr(dnn, name)).parameters), (page, name, arguments)
