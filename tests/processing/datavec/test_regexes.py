"""Refusals and limits. What the translated patterns match is compared with Java in the oracle."""

import pytest

from ndserve.core.errors import ModelError
from ndserve.processing.datavec.regexes import Regex
from ndserve.processing.datavec.writables import CellError


@pytest.mark.parametrize(
    "pattern",
    [
        r"\bx",
        r"(a)\1",
        "(?<=a)b",
        "[a-z&&[^b]]",
        r"\p{L}",
        "(?m)^a",
        "(a?)*",
        "(a",
        "a)",
        "[a",
        "\\",
    ],
)
def test_a_pattern_with_no_exact_translation_is_refused(pattern):
    with pytest.raises(ModelError, match=r"regular expression .* is not supported: it has"):
        Regex(pattern, whole=True)


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)+b", r"(\w+\s?)+$", "a?" * 30, ".*" * 12])
def test_a_pattern_that_could_backtrack_for_long_is_refused(pattern):
    with pytest.raises(ModelError, match="could take long"):
        Regex(pattern, whole=True)


def test_the_longest_text_depends_on_the_pattern():
    assert Regex(r"\w+@\w+\.\w+", whole=True).matches("a" * 900 + "@b.c")
    assert Regex(r"(\d+,)*\d+", whole=True).matches("12," * 30 + "3")
    with pytest.raises(CellError, match="has 1001 characters, but its step reads at most 1000"):
        Regex("a", whole=True).matches("a" * 1001)
    with pytest.raises(CellError, match="has 200 characters"):
        Regex(".*a.*b", whole=False).make_replacer("")("a" * 200)


@pytest.mark.parametrize("replacement", ["$2", "$", "\\", "${x}"])
def test_a_replacement_that_java_rejects_is_refused(replacement):
    with pytest.raises(ModelError, match="in its replacement"):
        Regex("(a)", whole=False).make_replacer(replacement)
