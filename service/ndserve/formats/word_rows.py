"""Parses a stream of word vectors, as text or in Google's binary form, a block at a time."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import msgspec
import numpy as np

from ndserve.core.errors import ModelError, quoted
from ndserve.core.signatures import HEAD_BYTES
from ndserve.core.source import Array

# These are some words in UTF-8, and a row of float32 values for each.
Block = tuple[list[bytes], Array]

# No line or word is longer, so a file of another kind is refused before much of it is held.
_LONGEST_ROW = 1 << 22
_BOM, _BASE64 = b"\xef\xbb\xbf", b"B64:"
# DL4J skips a first line that has only whole numbers, or no space.
_HEADER = re.compile(rb"[^ \t]*+|[-+]?\d++(?: [-+]?\d++)*+ *+")
_COUNTS = re.compile(rb"(\d{1,12}) (\d{1,12})\b")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_ROWS = msgspec.json.Decoder(list[list[float]])


def parse_rows(chunks: Iterator[bytes], name: str) -> tuple[int | None, Iterator[Block]]:
    """Give the number of words that a header states, and the blocks."""
    head = next(chunks, b"").removeprefix(_BOM)
    first, _, rest = head.partition(b"\n")
    if not _HEADER.fullmatch(first.rstrip(b"\r")):
        return None, _parse_text(chain([head], chunks), name, 1, None)
    counts = _COUNTS.match(first)
    count, size = map(int, counts.groups()) if counts else (None, None)
    if count and size and _is_binary(rest, size):
        return count, _parse_binary(chain([rest], chunks), name, count, size)
    return count, _parse_text(chain([rest], chunks), name, 2, size)


def _is_binary(start: bytes, size: int) -> bool:
    """Both forms have the same header. A damaged text should still be refused as a text."""
    numbers = _parse_numbers([start.partition(b"\n")[0].partition(b" ")[2]])
    if numbers is not None and numbers.size == size:
        return False
    head = start[:HEAD_BYTES]
    # The head may end inside a character.
    return bool(_CONTROL.search(head)) or "\ufffd" in head.decode(errors="replace")[:-1]


def _parse_binary(chunks: Iterator[bytes], name: str, count: int, size: int) -> Iterator[Block]:
    data, left, width = b"", count, 4 * size
    for chunk in chunks:
        data, start = data + chunk, 0
        words, values = list[bytes](), list[bytes]()
        while len(words) < left and 0 <= (space := data.find(b" ", start)) < len(data) - width:
            # Some writers end each vector with a line feed.
            words.append(data[start:space].removeprefix(b"\n"))
            start = space + 1 + width
            values.append(data[space + 1 : start])
        data, left = data[start:], left - len(words)
        if b"\n" in b"".join(words) or len(data) > _LONGEST_ROW:
            raise ModelError(f"{name} is damaged: its vectors do not have {size} values each")
        if words:
            yield words, np.frombuffer(b"".join(values), "<f4").reshape(-1, size)
        if not left and data.strip():
            raise ModelError(f"{name} is damaged: it goes on after the {count} words of its header")
    if left:
        raise refuse_truncated(name, count - left, count)


def refuse_truncated(name: str, count: int, stated: int) -> ModelError:
    return ModelError(
        f"{name} is truncated: it has {count} of its {stated} words. Copy it again; or, if it was "
        f"cut on purpose, correct the number of words in its first line to {count}"
    )


def _parse_text(
    chunks: Iterator[bytes], name: str, number: int, size: int | None
) -> Iterator[Block]:
    """`number` is that of the first line."""
    rest = b""
    for chunk in chain(chunks, [b"\n"]):
        *lines, rest = (rest + chunk).split(b"\n")
        # Only a space ends a word, which may hold a tab or a no-break space.
        if parts := [line.partition(b" ") for line in lines if line and not line.isspace()]:
            size = size or len(parts[0][2].split())
            values = _parse_numbers([numbers for _, _, numbers in parts])
            if values is None or values.shape != (len(parts), size):
                raise _refuse_line(name, lines, number, size)
            yield [_decode_word(word, name) for word, _, _ in parts], values
        number += len(lines)
        if len(rest) > _LONGEST_ROW:
            raise ModelError(f"{name}, line {number} is over the limit of {_LONGEST_ROW} bytes")


def _parse_numbers(lines: list[bytes]) -> Array | None:
    # NumPy would skip a line that has no number, and with only a warning.
    if not all(line.isascii() and line.strip(b" \t\r\v\f\x1c\x1d\x1e\x1f") for line in lines):
        return None
    # As JSON, the numbers of most files are read over twice as quickly.
    if b"," not in (joined := b"\n".join(map(bytes.strip, lines))):
        rows = joined.replace(b" ", b",").replace(b"\n", b"],[")
        with suppress(ValueError), np.errstate(over="ignore"):
            return np.array(_ROWS.decode(b"[[" + rows + b"]]"), np.float32)
    try:
        return np.loadtxt(lines, np.float32, comments=None, ndmin=2)
    except ValueError:
        return None


def _refuse_line(name: str, lines: list[bytes], first: int, size: int) -> ModelError:
    def is_sound(line: bytes) -> bool:
        values = _parse_numbers([line.partition(b" ")[2]])
        return not line.strip() or (values is not None and values.shape == (1, size))

    number, line = next(x for x in enumerate(lines, first) if not is_sound(x[1]))
    found = f"{name}, line {number} is {quoted(line[:200].decode(errors='replace'), 60)}"
    word, _, numbers = line.partition(b"\t")
    if b" " not in word and _parse_numbers([numbers]) is not None:
        return ModelError(f"{found}, with a tab after its word; replace the tabs with spaces")
    return ModelError(
        f"{found}, with {len(line.split())} field(s); expected a word and {size or 'its'} numbers, "
        "parted by spaces"
    )


def _decode_word(word: bytes, name: str) -> bytes:
    if not word.startswith(_BASE64):
        return word
    try:
        # Java's decoder does not need the padding.
        return binascii.a2b_base64(word.removeprefix(_BASE64) + b"==")
    except binascii.Error:
        shown = quoted(word[:200].decode(errors="replace"), 60)
        raise ModelError(f"{name} is damaged: {shown} is not base64") from None
