"""The manual holds together: its links lead somewhere, and so do those in messages and in the chart."""

import re

import pytest

from tests.support.tools import REPOSITORY

PAGES = sorted(
    [*REPOSITORY.glob("docs/**/*.md"), REPOSITORY / "README.md", REPOSITORY / "examples/README.md"]
)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(directory, page, link):
    path, _, anchor = link.partition("#")
    target = directory / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_leads_somewhere(page):
    links = (each for each in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in each)
    assert [link for link in links if not leads_somewhere(page.parent, page, link)] == []


def test_the_source_names_only_pages_that_exist():
    suffixes = (".py", ".js", ".yaml", ".tpl", ".txt", ".service")
    folders = ("dra", "npu_observe", "helm", "examples", "dashboards")
    files = (path for name in folders for path in (REPOSITORY / name).rglob("*") if path.suffix in suffixes)
    files = (path for path in files if "node_modules" not in path.parts)
    links = {link for path in files for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())}
    assert len(links) > 40
    assert [link for link in sorted(links) if not leads_somewhere(REPOSITORY, None, link)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\((docs/[\w/-]+\.md)", (REPOSITORY / "README.md").read_text()))
    assert {str(page.relative_to(REPOSITORY)) for page in REPOSITORY.glob("docs/**/*.md")} == listed
