"""Splits sentences into words as DL4J's DefaultTokenizerFactory does, and finds their rows."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError, quoted
from ndserve.core.text import TextRow, Tokens
from ndserve.core.words import NO_WORD, Preprocessor, WordSpec
from ndserve.processing.classes import is_classifier

# Java's StringTokenizer knows fewer spaces than Python's `split` does.
_SPACE, _TOKEN = re.compile("[ \t\n\r\f]"), re.compile("[^ \t\n\r\f]+")
# CommonPreprocessor deletes these.
_PUNCTUATION = re.compile(r"""[0-9.:,"'()\[\]|/?!;]+""")
# A text is read in windows of these many characters, up to the one that has its last token.
_WINDOW = 1 << 12
_NO_TYPES = np.empty(0, np.int32)
_MOST_EXAMPLES = 64

# Java's BreakIterator finds a word as below, with a letter for each kind of character.
_JAVA_WORD = re.compile(r"(?:L+(?:[-.]L+)*|N+(?:[,.]N+)*)+")
_KINDS = {"Pd": "-", "Pc": "-", "Mc": "L", "Mn": "", "Me": "", "Cf": ""}
_MARKS = {"\xad": "-", "\u2027": "-", ",": ",", "\u066b": ",", ".": ".", "'": ".", '"': "."}
_IDEOGRAPH = re.compile("[\u3005\u3041-\u30fe\u4e00-\u9fa5\uf900-\ufa2d]")


class WordTokenizer:
    def __init__(self, spec: WordSpec, max_tokens: int) -> None:
        self._spec, self._most = spec, max_tokens

    def encode(
        self, rows: Sequence[TextRow], max_document_tokens: int | None = None
    ) -> list[Tokens]:
        if any(len(row) > 1 for row in rows):
            raise InputError("got pairs; this model takes single texts")
        return [self._encode(text) for (text,) in rows]

    def count_prompt(self, prompt: str) -> int:
        return len(self._encode(prompt).ids)

    def _encode(self, text: str) -> Tokens:
        spec, parts, count = self._spec, [_NO_TYPES], 0
        for window in _cut_windows(text):
            rows = spec.index.find(split_words(window, spec.preprocessor))
            if spec.unknown_row is None:
                rows = rows[rows != NO_WORD]
            else:
                rows[rows == NO_WORD] = spec.unknown_row
            parts.append(rows[: self._most - count])
            if (count := count + len(rows)) > self._most:
                break
        return Tokens(np.concatenate(parts), _NO_TYPES, count > self._most)


def split_words(text: str, preprocessor: Preprocessor) -> list[bytes]:
    """A token of which the preprocessor leaves nothing is still a word, as it is in DL4J."""
    if not (joined := " ".join(_TOKEN.findall(text))):
        return []
    if preprocessor == "common":
        joined = _PUNCTUATION.sub("", joined)
    if preprocessor != "none":
        joined = (_lower_sigmas(joined) if "Σ" in joined else joined).lower()
    return joined.encode().split(b" ")


def choose_examples(words: Iterable[bytes], preprocessor: Preprocessor) -> tuple[str, ...]:
    """Keep the first of a table's words that a text can hold."""
    texts = ((word.decode(errors="replace"), word) for word in words)
    kept = [text for text, word in texts if split_words(text, preprocessor) == [word]]
    return tuple(kept[:_MOST_EXAMPLES])


def check_length(spec: WordSpec, index: int, text: str, count: int) -> None:
    if count < spec.least_tokens:
        words = "word" if spec.unknown_row is not None else "known word"
        raise InputError(
            f"row {index}, {quoted(text[:80], 60)}, has {count or 'no'} {words}"
            f"{'s' * (count > 1)}, and the network needs at least {spec.least_tokens}"
        )


def has_step_classes(name: str, card: Card) -> bool:
    """Tell whether an output scores classes after each word, so that the last has the answer."""
    words = card.text and card.text.words
    if not (words and (axis := words.step_axes.get(name))):
        return False
    [spec] = [spec for spec in card.signature.outputs if spec.name == name]
    return is_classifier(replace(spec, shape=spec.shape[:axis] + spec.shape[axis + 1 :]), card)


def _cut_windows(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        space = _SPACE.search(text, start + _WINDOW)
        yield text[start : (start := space.end() if space else len(text))]


def _lower_sigmas(text: str) -> str:
    """A sigma that ends a word has its own form, and Java's words are not Python's."""
    kinds = {letter: _classify_character(letter) for letter in set(text)}
    places = [place for place, letter in enumerate(text) if kinds[letter]]
    letters = list(text.replace("Σ", "σ"))  # noqa: RUF001
    for word in _JAVA_WORD.finditer("".join([kinds[letter] for letter in text])):
        cased = [n for n in places[word.start() : word.end()] if _is_cased(text[n])]
        if len(cased) > 1 and text[cased[-1]] == "Σ":
            letters[cased[-1]] = "ς"
    return "".join(letters)


def _classify_character(letter: str) -> str:
    category = unicodedata.category(letter)
    if category[0] in "LN" and not _IDEOGRAPH.match(letter):
        return category[0]
    return _MARKS.get(letter, _KINDS.get(category, " "))


def _is_cased(letter: str) -> bool:
    return letter.islower() or letter.istitle()
