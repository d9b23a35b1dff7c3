"""Java's `matches` and `replaceAll`, on texts that are short enough to be quick."""

import bisect
import re
from collections.abc import Callable

from ndserve.core.errors import quoted
from ndserve.processing.datavec.regex_parser import Parser, refuse_pattern
from ndserve.processing.datavec.writables import MAX_LENGTH, CellError, check_length

_MAX_STEPS = 3e6
_MIN_LENGTH = 24


class Regex:
    def __init__(self, pattern: str, *, whole: bool) -> None:
        """`whole` says that it will match whole texts, where otherwise it searches them."""
        self._pattern = pattern
        parser = Parser(pattern)
        part = parser.read_all()
        try:
            self._compiled = re.compile(part.text, parser.flags)
        except re.error as error:
            raise refuse_pattern(pattern, f"is not valid ({error.msg})") from None

        def count_steps(length: int) -> float:
            return part.bound(length).steps * (1 if whole else length)

        self._limit = bisect.bisect(range(1, MAX_LENGTH + 1), _MAX_STEPS, key=count_steps)
        if self._limit < _MIN_LENGTH:
            raise refuse_pattern(
                pattern, "has so many ways to match that a short text could take long"
            )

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
                if not match[0] and text[match.end() : match.end() + 1] > "\uffff":
                    raise CellError("has a character that Java's replaceAll would cut in two")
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
                raise refuse_pattern(self._pattern, f"has {quoted(match[0])} in its replacement")
        return parts
