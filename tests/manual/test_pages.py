"""What must hold for the manual as a whole."""

import re
import tomllib
from dataclasses import fields

from ndserve.cli.flags import build_parsers
from ndserve.core.limits import Limits, to_flag
from ndserve.core.settings import parse_settings
from tests.support.manual import PAGES
from tests.support.paths import ROOT


def test_the_manual_names_every_flag():
    text = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", text)) | {"--help"}
    for command, parser in build_parsers()[1].items():
        for action in parser._actions:
            assert not action.option_strings or named & set(action.option_strings), command
    limits = (ROOT / "docs/operations.md").read_text()
    assert all(f"| `{to_flag(limit.name)}` |" in limits for limit in fields(Limits))


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_every_model_toml_example_is_valid():
    for page in PAGES:
        for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
            assert parse_settings(tomllib.loads(text)) != parse_settings(), page.name


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not heading or heading in anchors, (page.name, target, heading)
