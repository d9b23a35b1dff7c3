"""Bodies that come with a Content-Encoding."""

import io
import zlib

from ndserve.core.errors import InputError, UnsupportedMedia, quoted
from ndserve.core.limits import Limits

# zlib's `wbits`, which also selects the wrapper around the compressed stream.
_GZIP, _ZLIB = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS
WRAPPERS = {"gzip": _GZIP, "x-gzip": _GZIP, "deflate": _ZLIB}
# zlib copies what is left of its input at the end of a member, so it is given little at a time.
_STEP = 16 << 10
# An empty member costs time and no space. bgzip, which writes the most, has one to every 64 KiB.
_MOST_MEMBERS = 100_000


def decompress(body: bytes, encoding: str, limits: Limits) -> bytes:
    """`encoding` is the header's value. zlib lets go of the GIL, so this suits a worker thread."""
    name = encoding.strip().lower()
    if name in ("", "identity"):
        return body
    if name not in WRAPPERS:
        raise UnsupportedMedia(
            f"the Content-Encoding is {quoted(encoding)}; expected gzip, deflate or identity"
        )
    rest, output = memoryview(body), io.BytesIO()
    for _ in range(_MOST_MEMBERS):
        try:
            rest = _inflate(rest, WRAPPERS[name], output, limits)
        except (zlib.error, EOFError) as error:
            problem = str(error).rpartition(": ")[2]
            raise InputError(f"the body is not valid {name}: {problem}") from None
        if not rest:
            return output.getvalue()
        if name == "deflate":
            raise InputError(f"the body is not valid deflate: {len(rest)} bytes follow its end")
    raise InputError(f"the body has over {_MOST_MEMBERS} gzip members; expected one, or a few")


def _inflate(rest: memoryview, wrapper: int, output: io.BytesIO, limits: Limits) -> memoryview:
    """Write one member to `output`, and return what follows it."""
    inflater, taken = zlib.decompressobj(wrapper), 0
    while not inflater.eof:
        piece = rest[taken : taken + _STEP]
        if not piece:
            raise EOFError("it ends early")
        taken += len(piece)
        room = int(limits.max_body_bytes) - output.tell()
        block = inflater.decompress(piece, room + 1)
        if len(block) > room:
            raise limits.refuse("max_body_bytes", "the body is too large once it is unpacked")
        output.write(block)
    return rest[taken - len(inflater.unused_data) :]
