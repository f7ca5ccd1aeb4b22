"""What the manual points to exists: pages, anchors, files and keywords."""

import inspect
import re

import pytest

import cudnn_py as dnn
from tests.helpers import ROOT
from tests.manual.pages import PAGES, anchors, name_of, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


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


def test_links_lead_from_the_readme_to_every_page_and_example():
    """As plain Markdown, the manual has no menu."""
    reached = [ROOT / "README.md"]
    for page in reached:
        if page in PAGES:
            reached += {(page.parent / link.partition("#")[0]).resolve() for link in links(page)} - {*reached}
    assert {*PAGES, *(ROOT / "examples").glob("*.py"), *(ROOT / "docs/pictures").iterdir()} <= {*reached}


def test_every_environment_variable_of_ours_is_listed():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "cudnn_py").rglob("*.py"))
    names = set(re.findall(r"CUDNN_PY_\w+", sources))
    assert names and names <= set(re.findall(r"\w+", prose(ROOT / "docs/reference/environment.md")))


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
