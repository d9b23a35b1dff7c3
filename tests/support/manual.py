"""Reads the snippets in the manual."""

import re

from tests.support.paths import ROOT

ADDRESS = "http://127.0.0.1:8080"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def section(page, heading=None):
    """The text under a heading, with its subsections, or else the whole page."""
    text = (ROOT / "docs" / page).read_text()
    if heading is None:
        return text
    start = re.search(rf"^(#+) {re.escape(heading)}\n", text, re.MULTILINE)
    return re.split(rf"^#{{2,{len(start[1])}}} ", text[start.end() :], flags=re.MULTILINE)[0]


def blocks(page, language, heading=None):
    found = re.findall(rf"```{language}(?: .*)?\n((?s:.*?))```", section(page, heading))
    assert found
    return found
