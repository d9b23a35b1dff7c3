"""Compares the answer that a page shows with what was printed."""

import re

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_TOKEN = re.compile(rf"\.\.\.|{_NUMBER}|[^\W\d]+|\S")


def matches(shown, printed):
    """White space does not count, `...` stands for anything, and a fraction may be rounded."""
    wanted, got = _TOKEN.findall(shown), _TOKEN.findall(printed)
    places = {0}
    for token in wanted:
        if token == "...":
            places = set(range(min(places, default=len(got) + 1), len(got) + 1))
        else:
            places = {i + 1 for i in places if i < len(got) and _agree(token, got[i])}
    return len(got) in places


def _agree(shown, printed):
    if not (re.fullmatch(_NUMBER, printed) and re.fullmatch(r"-?\d+\.\d+", shown)):
        return shown == printed
    last_digit = 10 ** -len(shown.partition(".")[2])
    return abs(float(shown) - float(printed)) <= last_digit
