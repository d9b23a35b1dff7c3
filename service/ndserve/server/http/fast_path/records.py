"""Caches the pipeline's stages 5 and 6 for JSON bodies that hold one record of plain numbers."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from ndserve.core.card import Card
from ndserve.core.numbers import LARGEST_FLOAT32
from ndserve.core.results import Prediction
from ndserve.core.source import Array
from ndserve.runtime.requests import RunRequest
from ndserve.server.endpoints.endpoint import Response
from ndserve.server.http.fast_path.templates import Buffer

_Reader = Callable[[Buffer], bytes | None]
_NUMBER = Annotated[float, msgspec.Meta(ge=-LARGEST_FLOAT32, le=LARGEST_FLOAT32)]


@dataclass(frozen=True, slots=True, eq=False)
class RecordTemplate:
    """Under the same headers, other numbers would pass the same checks."""

    # Its one array has the right shape, and no values.
    request: RunRequest
    # This gives the bytes of a body's row, or None for a body of any other form.
    read: _Reader
    encode: Callable[[Prediction], Response]
    response: Response

    @classmethod
    def learn(
        cls,
        card: Card,
        body: bytes,
        request: RunRequest,
        prediction: Prediction,
        encode: Callable[[Prediction], Response],
    ) -> Self | None:
        """Give None unless the record's numbers, in the model's order, are just what was run."""
        table = card.table
        if not (table and table.takes_any_floats) or request.depends_on_values:
            return None
        if len(request.feeds) != 1 or any(y.shape[:1] != (1,) for y in prediction.values()):
            return None
        [(name, x)] = request.feeds.items()
        read = _make_reader(table.names, x.dtype.char) if x.dtype.char in "fd" else None
        if not read or read(body) != x.tobytes():
            return None
        empty = {name: np.broadcast_to(x.dtype.type(), x.shape)}
        return cls(replace(request, feeds=empty), read, encode, encode(prediction))

    def make_feeds(self, rows: Sequence[bytes]) -> dict[str, Array]:
        [(name, x)] = self.request.feeds.items()
        feeds: dict[str, Array] = {
            name: np.ndarray((len(rows), *x.shape[1:]), x.dtype, b"".join(rows))
        }
        if self.request.recheck:
            self.request.recheck(feeds)
        return feeds

    def fill_responses(self, results: Iterable[Array], count: int) -> list[bytes]:
        named = list(zip(self.request.outputs, results, strict=True))
        if any(len(y) != count for _, y in named):
            raise ValueError("an output has no row for each row")
        rows = (Prediction({name: y[n : n + 1] for name, y in named}) for n in range(count))
        return [self.encode(row).body for row in rows]


@lru_cache(64)
def _make_reader(names: tuple[str, ...], code: str) -> _Reader | None:
    keys = {f"_{n}": name for n, name in enumerate(names)}
    define = partial(msgspec.defstruct, forbid_unknown_fields=True, gc=False)
    try:
        record: Any = define("Record", [(key, _NUMBER) for key in keys], rename=keys)
    except ValueError:
        # msgspec takes no name with a quote, a backslash or a control character.
        return None
    decode: Any = msgspec.json.Decoder(define("Body", [("inputs", tuple[record])])).decode
    pack = struct.Struct(f"={len(names)}{code}").pack

    def read(body: Buffer) -> bytes | None:
        try:
            return pack(*msgspec.structs.astuple(decode(body).inputs[0]))
        except ValueError:
            return None

    return read
