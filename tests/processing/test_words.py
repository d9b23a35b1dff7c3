import pytest

from ndserve.processing.words import split_words


# DL4J 1.0.0-M2.1 gives these tokens.
@pytest.mark.parametrize(
    ("text", "preprocessor", "words"),
    [
        (" A\tb\r\nc\fd ", "none", ["A", "b", "c", "d"]),
        ("a\xa0b\vc\x1cd\x85e\u2003f", "none", ["a\xa0b\vc\x1cd\x85e\u2003f"]),
        (" \n", "common", []),
        ("Quick,Parcel well-made 42 (it's)", "common", ["quickparcel", "well-made", "", "its"]),
        ("x.:,\"'()[]|/?!;9y {٣}_$", "common", ["xy", "{٣}_$"]),
        ("LATE, 42 İẞ", "lowercase", ["late,", "42", "i\u0307ß"]),
        ("ΔΣ Σ ΔΣ-Δ Δ1Σ Δ:Σ", "lowercase", ["δς", "σ", "δσ-δ", "δ1ς", "δ:σ"]),  # noqa: RUF001
        ("ΔΣ,Δ Δ:Σ", "common", ["δσδ", "δς"]),
    ],
)
def test_a_text_is_split_as_in_dl4j(text, preprocessor, words):
    assert [word.decode() for word in split_words(text, preprocessor)] == words
