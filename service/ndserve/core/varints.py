"""Protobuf's whole numbers, and its wire types."""

VARINT, LENGTH_DELIMITED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}

_BEYOND_ANY_END = 1 << 62


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Give the number and where it ends. One that does not end is 0, and ends beyond the data."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    return 0, _BEYOND_ANY_END


def encode_varint(value: int) -> bytes:
    rest = encode_varint(value >> 7) if value >= 0x80 else b""
    return bytes([value & 0x7F | (0x80 if rest else 0)]) + rest
