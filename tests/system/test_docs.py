"""The manual's links, and the paths by which the manual and the source refer to each other."""

import re
from urllib.parse import unquote

from harness import ROOT

DOCS = ROOT / "docs"
FOLDERS = ("agent", "client", "collector", "deploy", "docs", "shared", "tests", ".ci")
FILES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*")
         if path.is_file() and "__pycache__" not in path.parts]
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = sorted(ROOT.glob("*.md")) + MANUAL
GENERATED = {"deploy/compose/.env"}


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """The ids that GitHub gives to the page's headings."""
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", prose(page))}


def links(page):
    """Each relative link, as its file and its anchor."""
    for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        path, _, anchor = unquote(target).partition("#")
        yield ((page.parent / path).resolve() if path else page), anchor


def mentions(files, pattern):
    """Each match with its file. No match at all means that the pattern is out of date."""
    found = [(str(file.relative_to(ROOT)), match) for file in files
             for match in re.findall(pattern, file.read_text(errors="replace"))]
    assert found
    return found


def test_every_link_and_anchor_resolves():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert any(anchor for _, _, anchor in found)
    assert [f"{page}: {file}#{anchor}" for page, file, anchor in found
            if not file.exists() or (anchor and anchor not in anchors(file))] == []


def test_no_link_leaves_the_folder_that_packages_install():
    assert [f"{page}: {file}" for page in MANUAL for file, _ in links(page)
            if not file.is_relative_to(DOCS)] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(MANUAL) - {file for file, _ in links(index)} == {index}


def test_every_page_that_the_source_names_exists():
    named = mentions(FILES, r"(?:\bdocs|/usr/share/doc/perfleet[\w-]*)/([\w/-]+\.md)")
    named += mentions(ROOT.glob("deploy/manual/*.in"), r"[\w/-]+\.md")
    assert [(file, page) for file, page in named if not (DOCS / page).is_file()] == []


def test_every_source_path_that_a_page_names_exists():
    """A word in capitals, as in tests/unit/test_NAME.c, stands for any name."""
    folders = "|".join(map(re.escape, FOLDERS))
    named = mentions(PAGES, rf"(?<![\w/.$:-])(?:{folders})/[\w/.*-]*[\w/*]")
    assert [(page, path) for page, path in named if path not in GENERATED
            and not any(ROOT.glob(re.sub("[A-Z]{3,}", "*", path).rstrip("/")))] == []


def test_every_test_that_a_page_names_exists():
    names = {file.name for file in FILES}
    named = mentions(PAGES, r"`(test_[a-z0-9_]+\.(?:c|py))`")
    assert [(page, name) for page, name in named if name not in names] == []
