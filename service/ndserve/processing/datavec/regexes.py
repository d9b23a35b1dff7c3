"""The part of Java's regular expressions that Python can run with the same result.

Both engines backtrack. So the translation also bounds the number of ways in which a pattern can
match, and a text is refused if it is so long that trying them all could take long.
"""

import bisect
import math
import re
import string
from collections.abc import Callable
from typing import NamedTuple

from ndserve.core.errors import ModelError, quoted
from ndserve.processing.datavec.writables import MAX_LENGTH, check_length

_MAX_STEPS = 2_000_000
_MIN_LENGTH = 20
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


class _Part(NamedTuple):
    text: str
    # It matches at one place in at most this many ways, given the text's length.
    count_ways: Callable[[int], float] = lambda length: 1
    # Every match starts with one of these codes. None means that a match may be empty.
    first: frozenset[int] | None = None
    is_character: bool = False
    # It is a repetition of one character, which is one of these.
    repeats: frozenset[int] | None = None


class Regex:
    def __init__(self, pattern: str, *, whole: bool) -> None:
        """`whole` says that it will match whole texts, where otherwise it searches them."""
        self._pattern = pattern
        parser = _Parser(pattern)
        part = parser.read_all()
        self._compiled = re.compile(part.text, parser.flags)

        def count_steps(length: int) -> float:
            return part.count_ways(length) * length * (1 if whole else length)

        self._limit = bisect.bisect(range(1, MAX_LENGTH + 1), _MAX_STEPS, key=count_steps)
        if self._limit < _MIN_LENGTH:
            raise _refuse(pattern, "has so many ways to match that a short text could take long")

    def matches(self, text: str) -> bool:
        return self._compiled.fullmatch(check_length(text, self._limit)) is not None

    def make_replacer(self, replacement: str) -> Callable[[str], str]:
        """Make Java's replaceAll."""
        parts, search, limit = (
            self._read_replacement(replacement),
            self._compiled.search,
            self._limit,
        )

        def replace(text: str) -> str:
            pieces, copied, start = [], 0, 0
            check_length(text, limit)
            while start <= len(text) and (match := search(text, start)):
                pieces.append(text[copied : match.start()])
                pieces += [x if isinstance(x, str) else match[x] or "" for x in parts]
                # After an empty match Java moves on, where re.sub would try that place again.
                copied, start = match.end(), match.end() + (not match[0])
            return "".join(pieces) + text[copied:]

        return replace

    def _read_replacement(self, text: str) -> list[str | int]:
        parts: list[str | int] = []
        groups = self._compiled.groups
        for match in re.finditer(r"(?s)\$([0-9]+)|\$\{(\w+)\}|\\(.)|([^$\\]+)|.", text):
            digits, name, escaped, plain = match.groups()
            if digits and int(digits[0]) <= groups:
                # Java takes digits for as long as they name a group.
                used = max(n for n in range(1, 5) if int(digits[:n]) <= groups)
                parts += [int(digits[:used]), digits[used:]]
            elif name in self._compiled.groupindex:
                parts.append(self._compiled.groupindex[name])
            elif escaped or plain:
                parts.append(escaped or plain)
            else:
                raise _refuse(self._pattern, f"has {quoted(match[0])} in its replacement")
        return parts


def _refuse(pattern: str, problem: str) -> ModelError:
    return ModelError(f"the regular expression {quoted(pattern)} is not supported: it {problem}")


class _Parser:
    def __init__(self, pattern: str) -> None:
        if len(pattern) > 10 * MAX_LENGTH:
            raise _refuse(pattern, "is too long")
        self._pattern, self._at = pattern, 0
        self.flags = re.ASCII | (re.IGNORECASE if self._take(r"\(\?i\)") else 0)

    def _take(self, regex: str) -> re.Match[str] | None:
        if match := re.compile(regex, re.ASCII | re.DOTALL).match(self._pattern, self._at):
            self._at = match.end()
        return match

    def _refuse_at(self, start: int) -> ModelError:
        return _refuse(self._pattern, f"has {quoted(self._pattern[start : start + 6])} at {start}")

    def read_all(self) -> _Part:
        part = self._read_choices()
        if self._at < len(self._pattern):
            raise self._refuse_at(self._at)
        return part

    def _read_choices(self) -> _Part:
        choices = [self._read_sequence()]
        while self._take(r"\|"):
            choices.append(self._read_sequence())
        firsts = [choice.first for choice in choices if choice.first is not None]
        first = frozenset().union(*firsts) if len(firsts) == len(choices) else None
        total = max if first is not None and len(first) == sum(map(len, firsts)) else math.fsum
        text = "|".join(choice.text for choice in choices)
        return _Part(text, lambda n: total([choice.count_ways(n) for choice in choices]), first)

    def _read_sequence(self) -> _Part:
        parts = []
        while not self._take(r"(?=[|)]|\Z)"):
            parts.append(self._read_repetition())
        # A run of characters can end in only one place if what follows starts with another.
        counts = [
            part.count_ways
            for part, after in zip(parts, [*parts[1:], _Part("")], strict=False)
            if part.repeats is None or after.first is None or part.repeats & after.first
        ]
        first: frozenset[int] | None = None
        if solid := next((n + 1 for n, part in enumerate(parts) if part.first is not None), 0):
            first = frozenset(range(_OTHER + 1)) if solid > 1 else parts[0].first
        text = "".join(part.text for part in parts)
        return _Part(text, lambda n: min(math.prod(float(c(n)) for c in counts), 1e30), first)

    def _read_repetition(self) -> _Part:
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

        def count_ways(length: int) -> float:
            most, ways = min(high, length), part.count_ways(length)
            return (min(high - low, length) + 1) * math.exp(min(most * math.log(ways), 70))

        repeats = part.first if part.is_character else None
        return _Part(part.text + match[0], count_ways, part.first if low else None, False, repeats)

    def _read_atom(self) -> _Part:
        start = self._at
        if match := self._take(r"\((?:\?[:=!]|\?<([A-Za-z][A-Za-z0-9]*)>|(?!\?))"):
            inner = self._read_choices()
            if not self._take(r"\)"):
                raise self._refuse_at(start)
            text = f"(?P<{match[1]}>{inner.text})" if match[1] else f"{match[0]}{inner.text})"
            return _Part(text, inner.count_ways, None if match[0][-1] in "=!" else inner.first)
        if match := self._take(r"[$^]|\\[AZz]"):
            return _Part(_ANCHORS[match[0]])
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
        return _Part(text, first=frozenset(first), is_character=True)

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
