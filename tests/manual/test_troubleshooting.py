"""Each message that troubleshooting.md quotes must still be one that the product gives."""

import ast
import re

import pytest

from ndserve.core.errors import unknown
from tests.support.manual import section
from tests.support.paths import ROOT

# This stands for a value that is put into a message.
HOLE = "\0"


def find_quotes(page):
    """The code in headings, and in the first cells of tables."""
    places = re.findall(r"^### .*|^\| [^|]*", page, re.MULTILINE)
    return [quote for place in places for quote in re.findall(r"`(.+?)`", place)]


def find_texts(node):
    """The strings that this code can build. A docstring is not one of them."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(x.value if isinstance(x, ast.Constant) else HOLE for x in parts)
        case ast.Call(func=ast.Name(id="unknown"), args=[ast.Constant(value=kind), *_]):
            yield unknown(kind, HOLE, [])
    for child in ast.iter_child_nodes(node):
        yield from find_texts(child)


def is_among(quote, texts):
    pattern = re.compile(".+".join(map(re.escape, quote.split("..."))), re.DOTALL)
    words = max(quote.split("..."), key=len)
    return any(words in text and pattern.search(text) for text in texts)


def test_the_product_gives_each_quoted_message():
    quotes = find_quotes(section("troubleshooting.md"))
    sources = (path.read_text() for path in ROOT.glob("service/ndserve/**/*.py"))
    texts = [text for source in sources for text in find_texts(ast.parse(source))]
    assert len(quotes) >= 30
    assert [quote for quote in quotes if not is_among(quote, texts)] == []


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ('raise Error(f"{name} has {n} rows; " "send fewer")', True),
        ('raise Error(f"{name} has {n} rows; send less")', False),
        ('raise Error(f"{name} has {n}", " rows; send fewer")', False),
        ('"""It has 3 rows; send fewer."""', False),
    ],
)
def test_a_reworded_message_is_noticed(source, found):
    [quote] = find_quotes("### `has ... rows; send fewer`\n\nSet `max_rows`.")
    assert is_among(quote, find_texts(ast.parse(source))) == found
