"""Finds the text in a body that is plain text, and the row of a JSON string that is not Unicode."""

import json
import re
from collections.abc import Iterator
from email.message import Message
from typing import Any

import msgspec

from ndserve.core.errors import InputError, quoted

JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,4096}+[\[{]")

_MEANT_AS_JSON = re.compile(rb'\{\s{0,4096}+"inputs"\s{0,4096}+:')
_LONE_ESCAPE = re.compile(
    rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F])"
)
# Finding the row takes a parse that holds the GIL, for about 0.1 s at these many values.
_MOST_COMMAS = 1 << 19
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_csv_type(content_type: str) -> bool:
    media_type = content_type.partition(";")[0].strip().lower()
    return media_type in ("text/csv", "text/tab-separated-values")


def is_json_container(body: bytes) -> bool:
    """Tell a JSON object or list from a text that only starts as one, such as "[Music] Hello"."""
    if not (start := JSON_START.match(body)):
        return False
    if _MEANT_AS_JSON.match(body, start.end() - 1):
        return True
    # A body with a lone surrogate or a NaN was still meant as JSON.
    lenient = body[start.end() - 1 :].replace(b"\\u", b"\\\\").replace(b"NaN", b"0")
    try:
        msgspec.json.decode(lenient, type=msgspec.Raw)
    except RecursionError:
        return True
    except ValueError:
        return False
    return True


def decode_plain_text(body: bytes, content_type: str) -> str:
    header = Message()
    header["Content-Type"] = content_type
    charset = header.get_content_charset("utf-8")
    try:
        if charset in ("punycode", "idna"):
            # These are for host names, and take quadratic time.
            raise LookupError
        text = body.decode(charset)
    except UnicodeError:
        raise InputError(
            f"the body is not text in {quoted(charset)}; send UTF-8, or name its charset in "
            "Content-Type"
        ) from None
    except (LookupError, ValueError):
        raise InputError(f"Content-Type has the unknown charset {quoted(charset)}") from None
    return text.removeprefix("\ufeff")


def refuse_lone_surrogate(body: bytes) -> None:
    """Name its row, where our parser gives only a byte's place or calls the body truncated."""
    if not (found := _LONE_ESCAPE.search(body)):
        return
    if body.count(b",") > _MOST_COMMAS:
        raise InputError(f"the body has a lone surrogate, at byte {found.start()}")
    try:
        place = next(_find_surrogates(json.loads(body), "the body"), None)
    except (ValueError, RecursionError):
        return
    if place:
        raise InputError(f"{place} has a lone surrogate, which is half of a character")


def _find_surrogates(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, str) and _SURROGATE.search(value):
        yield place
    elif isinstance(value, dict):
        for key, item in value.items():
            # A tensor of V2 is a row of "inputs", and has its own rows under "data".
            is_inner = place.startswith("row ") and key != "data"
            yield from _find_surrogates(item, place if is_inner else quoted(key, 40))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, str | list | dict):
                is_inner = place.startswith("row ")
                yield from _find_surrogates(item, place if is_inner else f"row {index} of {place}")
