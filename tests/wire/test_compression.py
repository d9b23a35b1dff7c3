import gzip
import tracemalloc
import zlib

import numpy as np
import pytest

from ndserve.core.errors import InputError, TooLarge, UnsupportedMedia
from ndserve.core.limits import DEFAULT_LIMITS, Limits
from ndserve.wire.compression import decompress

BODY = np.random.default_rng(0).integers(0, 9, 200_000, "uint8").tobytes()
PACKERS = {"gzip": gzip.compress, " X-GZIP": gzip.compress, "deflate": zlib.compress}


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_body_may_unpack_to_the_limit_and_no_further(encoding):
    packed = PACKERS[encoding](BODY)
    assert decompress(packed, encoding, Limits(max_body_bytes=len(BODY))) == BODY
    with pytest.raises(TooLarge, match=r"unpacked; the limit is 199999 \(--max-body-bytes\)"):
        decompress(packed, encoding, Limits(max_body_bytes=len(BODY) - 1))


def test_gzip_members_are_joined_and_counted_together():
    packed = b"".join(gzip.compress(part) for part in (BODY, b"", b"x", BODY))
    assert decompress(packed, "gzip", DEFAULT_LIMITS) == BODY + b"x" + BODY
    with pytest.raises(TooLarge):
        decompress(packed, "gzip", Limits(max_body_bytes=2 * len(BODY)))


def test_endless_empty_members_are_refused():
    with pytest.raises(InputError, match="over 100000 gzip members"):
        decompress(gzip.compress(b"") * 100_001, "gzip", DEFAULT_LIMITS)


def test_a_bomb_is_not_unpacked():
    bomb = gzip.compress(bytes(32 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            decompress(bomb, "gzip", Limits(max_body_bytes=1 << 20))
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("packed", "encoding", "message"),
    [
        (b"", "gzip", "gzip: it ends early"),
        (gzip.compress(BODY)[:-1], "gzip", "gzip: it ends early"),
        (gzip.compress(BODY)[:-8] + bytes(8), "gzip", "gzip: incorrect data check"),
        (gzip.compress(BODY) + b"trailer", "gzip", "gzip: incorrect header check"),
        (zlib.compress(BODY), "gzip", "gzip: incorrect header check"),
        (gzip.compress(BODY), "deflate", "deflate: incorrect header check"),
        (zlib.compress(BODY) + b"abc", "deflate", "deflate: 3 bytes follow its end"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else value,
)
def test_damage_is_the_callers_error(packed, encoding, message):
    with pytest.raises(InputError, match=f"the body is not valid {message}"):
        decompress(packed, encoding, DEFAULT_LIMITS)


def test_other_encodings():
    assert decompress(BODY, "identity", DEFAULT_LIMITS) is BODY
    with pytest.raises(UnsupportedMedia, match="'br'; expected gzip, deflate"):
        decompress(BODY, "br", DEFAULT_LIMITS)
