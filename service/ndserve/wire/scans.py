"""Measures a body before it is parsed, since a byte of it can become a hundred as an object.

Every entry of a list or a map counts as a value, and so does an empty list or map. A scan says
nothing of a malformed body, which is the parser's to describe.
"""

import re

import numpy as np

from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.core.varints import FIXED_BYTES, LENGTH_DELIMITED, VARINT, read_varint

# Strings are names, which cost far more than numbers to parse and to look up.
_MOST_STRINGS = 100_000
# Records repeat their keys, and only the parser sees those. Each string counts as this many values.
_COST_IN_RECORDS = 4
_JSON_ROWS = re.compile(rb'\s*+(\{\s*+("columns"|"inputs"\s*+:\s*+\[\s*+\{)|\[\s*+\{)')
_MSGPACK_ROWS = re.compile(
    rb"(?s)[\x81-\x8f]\xa7columns|([\x81-\x8f]\xa6inputs)?([\x91-\x9f]|\xdc..|\xdd....)[\x80-\x8f\xde]"
)
# A list takes about as long to make as this many numbers. It tells only where there are many.
_COST_OF_A_LIST, _FEW_LISTS = 16, 1000
# No float64 needs more, and the time to parse an integer grows with the square of its length.
_LONG_NUMBER = b"0" * 320
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_PIECE = 1 << 16
_MOST_FIELDS = 10_000
# These are protobuf's wire types.

# msgpack's type bytes: those of fixed size with that size, and the rest with their length field's.
_SCALARS = dict.fromkeys([*range(0x80), *range(0xE0, 0x100), 0xC0, 0xC2, 0xC3], 1)
_SCALARS |= zip(range(0xCA, 0xD9), (5, 9, 2, 3, 5, 9, 2, 3, 5, 9, 3, 4, 6, 10, 18), strict=True)
_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_EXTENSIONS = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_STRINGS = dict.fromkeys(range(0xA0, 0xC0), 0) | {0xD9: 1, 0xDA: 2, 0xDB: 4}
_LISTS = dict.fromkeys(range(0x90, 0xA0), 0) | {0xDC: 2, 0xDD: 4}
_MAPS = dict.fromkeys(range(0x80, 0x90), 0) | {0xDE: 2, 0xDF: 4}
_WIDTHS = _BYTES | _EXTENSIONS | _STRINGS | _LISTS | _MAPS
_RUN = 32
_RUN_OF_NUMBERS = re.compile(
    rb"(?s)(?:\xcb.{8}|[\0-\x7f\xe0-\xff\xc0\xc2\xc3]|[\xca\xce\xd2].{4}|[\xcc\xd0].|[\xcd\xd1]..)"
    rb"{%d}" % _RUN
)


def scan_json(data: bytes, limits: Limits) -> None:
    """It works in pieces, so that it stops early, copies little and lets other threads run."""
    depth = values = lists = quotes = 0
    escaped, most = False, _find_most_strings(_JSON_ROWS, data, limits)
    for start in range(0, len(data), _PIECE):
        piece = data[start + escaped : start + _PIECE]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        escaped = piece.endswith(b"\\")
        parts = piece.split(b'"') if b'"' in piece else [piece]
        unquoted = b"".join(parts[quotes % 2 :: 2])
        quotes += len(parts) - 1
        if not unquoted:
            continue
        brackets = unquoted.translate(_BRACKETS_AS_STEPS, _NOT_BRACKETS)
        depths = depth + np.frombuffer(brackets, np.int8).cumsum()
        opened = brackets.count(1)
        depth += 2 * opened - len(brackets)
        values, lists = values + opened + unquoted.count(b","), lists + opened
        _check(limits, int(depths.max(initial=0)), values, lists, quotes // 2, most)
        if _LONG_NUMBER in unquoted.translate(_DIGITS_AS_ZERO):
            raise InputError(f"the body has a number of {len(_LONG_NUMBER)} digits or more")


def scan_msgpack(data: bytes, limits: Limits) -> None:
    """It reads only headers, and believes them, so a length that is claimed counts at once."""
    at = values = lists = strings = 0
    # How many objects the innermost list or map still has, and the same for those around it.
    left, outer, most = 1, list[int](), _find_most_strings(_MSGPACK_ROWS, data, limits)
    while at < len(data) and (left or outer):
        if not left:
            left = outer.pop()
            continue
        if left % _RUN == 0 and (run := _RUN_OF_NUMBERS.match(data, at)):
            at, left = run.end(), left - _RUN
            continue
        kind, left = data[at], left - 1
        if kind in _SCALARS:
            at += _SCALARS[kind]
            continue
        if kind not in _WIDTHS:
            return
        start, at = at + 1, at + 1 + _WIDTHS[kind]
        short = kind & (0x1F if kind in _STRINGS else 0x0F)
        length = int.from_bytes(data[start:at]) if at > start else short
        if kind in _LISTS or kind in _MAPS:
            outer.append(left)
            lists += 1
            left, values = length * (1 + (kind in _MAPS)), values + (length or 1)
        else:
            at, strings = at + length + (kind in _EXTENSIONS), strings + 1
        _check(limits, len(outer), values, lists, strings, most)


def scan_protobuf(data: bytes, raw_field: int, limits: Limits) -> int:
    """Count the bytes outside `raw_field`, four to a value. It reads only outer fields."""
    at, parsed = 0, len(data)
    for _ in range(_MOST_FIELDS):
        key, at = read_varint(data, at)
        if at >= len(data):
            _check(limits, 0, parsed // 4, 0, 0, 0)
            return parsed
        kind = key & 7
        if kind in FIXED_BYTES:
            at += FIXED_BYTES[kind]
            continue
        if kind not in (VARINT, LENGTH_DELIMITED):
            raise InputError("the message is not valid protobuf")
        length, at = read_varint(data, at)
        if kind == LENGTH_DELIMITED:
            parsed -= min(length, len(data) - at) if key >> 3 == raw_field else 0
            at += length
    raise InputError(f"the message has over {_MOST_FIELDS} fields; expected a few tensors")


def _find_most_strings(rows: re.Pattern[bytes], data: bytes, limits: Limits) -> int:
    in_rows = limits.max_list_values // _COST_IN_RECORDS if rows.match(data, 0, _PIECE) else 0
    return max(_MOST_STRINGS, in_rows)


def _check(limits: Limits, depth: int, values: int, lists: int, strings: int, most: int) -> None:
    if depth > limits.max_nesting:
        raise limits.refuse("max_nesting", "the body's lists and maps are nested too deeply")
    if values > limits.max_list_values:
        found = "the body has too many values in lists and maps, so send its arrays as bytes"
        raise limits.refuse("max_list_values", found)
    if lists > _FEW_LISTS and lists * _COST_OF_A_LIST > limits.max_list_values:
        found = f"the body has too many lists, at {_COST_OF_A_LIST} values each, so send flat ones"
        raise limits.refuse("max_list_values", found)
    if strings > most:
        raise InputError(
            f"the body has over {most} strings; expected a few names, or fewer texts. A large "
            "table can go as a CSV"
        )
