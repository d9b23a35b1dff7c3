"""Finds the sizes that an AVIF or HEIC would be decoded at (ISO/IEC 23008-12).

The libraries tell only the size of the finished picture. It can be a small crop of a large frame,
or a grid of large tiles, and libavif even scales a frame to the size that the file claims.
"""

import struct
from collections import Counter
from collections.abc import Iterator

Size = tuple[int, int]
# An extent is whether it lies in the `idat` box, its offset and its length.
_Extents = tuple[tuple[bool, int, int], ...]

# A grid and an overlay give the size of their canvas at these bytes.
_CANVAS_AT = {b"grid": 4, b"iovl": 10}
_SEQUENCE_HEADER = 1
_MOST_EXTENTS = 1 << 16


class _Bits:
    def __init__(self, data: memoryview) -> None:
        self.data, self.at = data, 0

    def read(self, count: int) -> int:
        start, self.at = self.at // 8, self.at + count
        if self.at > 8 * len(self.data):
            raise EOFError("a header is cut short")
        return int.from_bytes(self.data[start : (self.at + 7) // 8]) >> -self.at % 8 & ~(
            -1 << count
        )


def list_heif_sizes(data: bytes) -> Iterator[Size]:
    """Yield the size of each image, canvas and AV1 frame. libheif checks HEVC frames itself."""
    meta = _find_box(memoryview(data), b"meta")[4:]
    for kind, body in _split_boxes(_find_box(_find_box(meta, b"iprp"), b"ipco")):
        if kind == b"ispe":
            yield struct.unpack_from(">II", body, 4)
    for kind, body, uses in _read_items(memoryview(data), meta):
        if kind in _CANVAS_AT:
            is_wide = any(flags & 1 for flags in body[1:2])
            yield struct.unpack_from(">II" if is_wide else ">HH", body, _CANVAS_AT[kind])
        else:
            yield from [*_list_av1_sizes(body)] * uses


def _split_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        size, kind = struct.unpack_from(">I4s", data)
        start, size = (16, int.from_bytes(data[8:16])) if size == 1 else (8, size or len(data))
        if size < start:
            raise ValueError(f"a box has {size} bytes")
        yield kind, data[start:size]
        data = data[size:]


def _find_box(data: memoryview, name: bytes) -> memoryview:
    return next((body for kind, body in _split_boxes(data) if kind == name), data[:0])


def _read_items(file: memoryview, meta: memoryview) -> Iterator[tuple[bytes, memoryview, int]]:
    """Yield the kind and the bytes of each item that holds a size, and how many share them."""
    places, listed = _locate_items(_Bits(_find_box(meta, b"iloc"))), _find_box(meta, b"iinf")
    items: Counter[tuple[bytes, _Extents]] = Counter()
    for _, entry in _split_boxes(listed[8 if any(listed[:1]) else 6 :]):
        item, kind = struct.unpack_from(">4xI2x4s" if 3 in entry[:1] else ">4xH2x4s", entry)
        if item in places and (kind == b"av01" or kind in _CANVAS_AT):
            items[kind, places[item]] += 1
    idat, left = _find_box(meta, b"idat"), len(file)
    for (kind, extents), uses in items.items():
        parts = [(idat if inner else file)[at:][: size or None] for inner, at, size in extents]
        if (left := left - sum(map(len, parts))) < 0:
            raise ValueError("its items overlap")
        yield kind, memoryview(b"".join(parts)), uses


def _locate_items(iloc: _Bits) -> dict[int, _Extents]:
    version, _ = iloc.read(8), iloc.read(24)
    offset_bits, length_bits, base_bits, index_bits = (8 * iloc.read(4) for _ in range(4))
    id_bits = 16 if version < 2 else 32
    places: dict[int, _Extents] = {}
    left = _MOST_EXTENTS
    for _ in range(iloc.read(id_bits)):
        item, inner = iloc.read(id_bits), version > 0 and iloc.read(16) & 15 == 1
        _, base, count = iloc.read(16), iloc.read(base_bits), iloc.read(16)
        if item in places or (left := left - max(1, count)) < 0:
            raise ValueError("it has an item twice, or too many")
        extents = []
        for _ in range(count):
            iloc.read(index_bits if version else 0)
            extents.append((inner, base + iloc.read(offset_bits), iloc.read(length_bits)))
        places[item] = tuple(extents)
    return places


def _list_av1_sizes(data: memoryview) -> Iterator[Size]:
    """The stream is a row of units, each with its kind and length (AV1, section 5.3)."""
    while data:
        bits = _Bits(data)
        _, kind, has_extension, has_length, _ = map(bits.read, (1, 4, 1, 1, 1))
        bits.read(8 * has_extension)
        length = 0 if has_length else len(data)
        for shift in range(0, 56 * has_length, 7):
            has_more = bits.read(1)
            length |= bits.read(7) << shift
            if not has_more:
                break
        data = data[bits.at // 8 + length :]
        if kind == _SEQUENCE_HEADER:
            yield _read_av1_size(bits)


def _read_av1_size(bits: _Bits) -> Size:
    """Read a sequence header as far as its frame size (AV1, section 5.5)."""
    is_reduced = bits.read(5) & 1
    if is_reduced:
        bits.read(5)
    else:
        _skip_av1_timing(bits)
    lengths = bits.read(4), bits.read(4)
    # Under a full header a frame may give a larger size of its own, in as many bits.
    width, height = (max(bits.read(n + 1) + 1, 0 if is_reduced else 1 << n) for n in lengths)
    return width, height


def _skip_av1_timing(bits: _Bits) -> None:
    delay_bits = 0
    if bits.read(1):
        if bits.read(65) & 1:
            bits.read(next((zeros for zeros in range(32) if bits.read(1)), 0))
        if bits.read(1):
            delay_bits = (bits.read(47) >> 42) + 1
    has_display_delay = bits.read(1)
    for _ in range(bits.read(5) + 1):
        if bits.read(17) & 31 > 7:
            bits.read(1)
        if delay_bits and bits.read(1):
            bits.read(2 * delay_bits + 1)
        if has_display_delay and bits.read(1):
            bits.read(4)
