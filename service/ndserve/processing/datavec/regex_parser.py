"""Translates the part of Java's regular expressions that Python runs with the same result.

Both engines backtrack, so the translation also bounds the work for a text of some length.
"""

import math
import re
import string
from collections.abc import Callable
from typing import NamedTuple

from ndserve.core.errors import ModelError, quoted

_MAX_PATTERN = 10_000
_ENDLESS = 1e30
_BREAKS = r"\r\x85\u2028\u2029"
_END = rf"(?=(?:\r\n|(?<!\r)\n|[{_BREAKS}])?\Z)"
_ANCHORS = {"^": r"\A", r"\A": r"\A", "$": _END, r"\Z": _END, r"\z": r"\Z"}
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "a": "\a", "e": "\x1b"}
_CLASSES = {rf"\{letter}": rf"\{letter}" for letter in "dDsSwW"} | {
    r"\p{Alpha}": "a-zA-Z",
    r"\p{Digit}": "0-9",
    r"\p{Alnum}": "a-zA-Z0-9",
    r"\p{Space}": r"\s",
    r"\p{Punct}": re.escape(string.punctuation),
}
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\[pP]\{\w*\}|\\.|."
_QUANTIFIER = r"(?:[*+?]|\{(\d{1,4})(,(\d{0,4}))?\})([?+]?)"
# This one code stands for every character beyond ASCII.
_OTHER = 128


class Bound(NamedTuple):
    """At one place, a part matches in at most so many ways, and so many steps try them all."""

    ways: float = 1
    steps: float = 1


class Part(NamedTuple):
    text: str
    # This takes the text's length.
    bound: Callable[[int], Bound] = lambda length: Bound()
    # Every match starts with one of these codes. None means that a match may be empty.
    first: frozenset[int] | None = None
    is_character: bool = False
    # It is a repetition of one character, which is one of these.
    repeats: frozenset[int] | None = None


def _join_choices(choices: list[Part]) -> Part:
    firsts = [choice.first for choice in choices if choice.first is not None]
    first = frozenset().union(*firsts) if len(firsts) == len(choices) else None
    are_exclusive = first is not None and len(first) == sum(map(len, firsts))

    def bound(length: int) -> Bound:
        ways, steps = zip(*(choice.bound(length) for choice in choices), strict=True)
        return Bound(max(ways) if are_exclusive else sum(ways), sum(steps))

    return Part("|".join(choice.text for choice in choices), bound, first)


def _join_sequence(parts: list[Part]) -> Part:
    def bound(length: int) -> Bound:
        ways, steps = 1.0, 0.0
        for part, after in zip(parts, [*parts[1:], Part("")], strict=False):
            own = part.bound(length)
            steps += ways * own.steps
            # A run of characters can end in only one place if what follows starts with another.
            if part.repeats is None or after.first is None or part.repeats & after.first:
                ways = min(ways * own.ways, _ENDLESS)
        return Bound(ways, min(steps + ways, _ENDLESS))

    first = parts[0].first if parts else None
    if first is None and any(part.first is not None for part in parts):
        first = frozenset(range(_OTHER + 1))
    return Part("".join(part.text for part in parts), bound, first)


def _repeat(part: Part, quantifier: str, low: float, high: float) -> Part:
    def bound(length: int) -> Bound:
        own, most = part.bound(length), min(high, length)
        paths = math.exp(min(most * math.log(own.ways), math.log(_ENDLESS)))
        return Bound((min(high - low, length) + 1) * paths, most * paths * own.steps)

    repeats = part.first if part.is_character else None
    return Part(part.text + quantifier, bound, part.first if low else None, repeats=repeats)


def refuse_pattern(pattern: str, problem: str) -> ModelError:
    return ModelError(f"the regular expression {quoted(pattern)} is not supported: it {problem}")


class Parser:
    def __init__(self, pattern: str) -> None:
        if len(pattern) > _MAX_PATTERN:
            raise refuse_pattern(pattern, "is too long")
        self._pattern, self._at = pattern, 0
        self.flags = re.ASCII | (re.IGNORECASE if self._take(r"\(\?i\)") else 0)

    def _take(self, regex: str) -> re.Match[str] | None:
        if match := re.compile(regex, re.ASCII | re.DOTALL).match(self._pattern, self._at):
            self._at = match.end()
        return match

    def _refuse_at(self, start: int) -> ModelError:
        return refuse_pattern(
            self._pattern, f"has {quoted(self._pattern[start : start + 6])} at {start}"
        )

    def read_all(self) -> Part:
        part = self._read_choices()
        if self._at < len(self._pattern):
            raise self._refuse_at(self._at)
        return part

    def _read_choices(self) -> Part:
        choices = [self._read_sequence()]
        while self._take(r"\|"):
            choices.append(self._read_sequence())
        return _join_choices(choices)

    def _read_sequence(self) -> Part:
        parts = []
        while not self._take(r"(?=[|)]|\Z)"):
            parts.append(self._read_repetition())
        return _join_sequence(parts)

    def _read_repetition(self) -> Part:
        part, start = self._read_atom(), self._at
        if not (match := self._take(_QUANTIFIER)):
            return part
        low, high = {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}.get(match[0][0]) or (
            int(match[1]),
            float(match[3] or "inf") if match[2] else int(match[1]),
        )
        # The engines differ on a repeated group that can be empty, or that is possessive.
        if part.first is None or high < low or (match[4] == "+" and not part.is_character):
            raise self._refuse_at(start)
        return _repeat(part, match[0], low, high)

    def _read_atom(self) -> Part:
        start = self._at
        if match := self._take(r"\((?:\?[:=!]|\?<([A-Za-z][A-Za-z0-9]*)>|(?!\?))"):
            inner = self._read_choices()
            if not self._take(r"\)"):
                raise self._refuse_at(start)
            text = f"(?P<{match[1]}>{inner.text})" if match[1] else f"{match[0]}{inner.text})"
            return Part(text, inner.bound, None if match[0][-1] in "=!" else inner.first)
        if match := self._take(r"[$^]|\\[AZz]"):
            return Part(_ANCHORS[match[0]])
        if self._take(r"[(*+?{]"):
            raise self._refuse_at(start)
        if self._take(r"\."):
            text = rf"[^\n{_BREAKS}]"
        elif match := self._take(r"\[\^?"):
            text = f"{match[0]}{self._read_members()}]"
        else:
            text = f"[{self._read_character()}]"
        matches = re.compile(text, self.flags).match
        first = {code for code in range(_OTHER) if matches(chr(code))}
        if not text.isascii() or re.search(r"^\[\^|\\[DSW]", text):
            first.add(_OTHER)
        return Part(text, first=frozenset(first), is_character=True)

    def _read_members(self) -> str:
        text = ""
        while not (text and self._take(r"\]")):
            start = self._at
            if self._take(r"[\[\]]|&&"):
                raise self._refuse_at(start)
            text += (low := self._read_character())
            if low not in _CLASSES.values() and self._take(r"-(?![\[\]])"):
                high = self._read_character()
                if high in _CLASSES.values() or high[-1] < low[-1]:
                    raise self._refuse_at(start)
                text += f"-{high}"
        return text

    def _read_character(self) -> str:
        """Read one character or a named class, and give it as it stands between brackets."""
        start = self._at
        token = match[0] if (match := self._take(_CHARACTER)) else "\\"
        if token in _CLASSES:
            return _CLASSES[token]
        if re.fullmatch(r"\\[xu]\w+", token) and not 0xD800 <= int(token[2:], 16) < 0xE000:
            return re.escape(chr(int(token[2:], 16)))
        if token[0] == "\\" and token[1:] in _CONTROLS:
            return re.escape(_CONTROLS[token[1]])
        if token == "\\" or (token[0] == "\\" and token[1].isalnum()):
            raise self._refuse_at(start)
        return re.escape(token[-1])
