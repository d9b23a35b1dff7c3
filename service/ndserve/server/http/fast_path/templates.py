"""Caches the pipeline's stages 5, 6, 8 and 9 for binary bodies that differ only in values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.results import Prediction
from ndserve.core.source import Array
from ndserve.runtime.requests import RunRequest
from ndserve.server.endpoints.endpoint import Response

Buffer = bytes | memoryview


class _Slot(NamedTuple):
    """Where an array's values lie in a body."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    span: slice


@dataclass(frozen=True, slots=True, eq=False)
class ByteTemplate:
    """The bytes of a body and of its response that lie outside their arrays.

    Under the same headers, the same bytes would pass the same checks and get the same response.
    """

    # Its arrays have the right shapes, and no values.
    request: RunRequest
    pieces: tuple[tuple[slice, bytes], ...]
    inputs: tuple[_Slot, ...]
    outputs: tuple[_Slot, ...]
    # Its body has a %b for each output.
    response: Response

    @classmethod
    def learn(
        cls,
        body: bytes,
        request: RunRequest,
        prediction: Prediction,
        encode: Callable[[Prediction], Response],
    ) -> Self | None:
        """Give None unless the inputs are plain views of the body, whose values no check has read,
        and the response holds the outputs as they are."""
        inputs = _find_slots(body, request.feeds)
        if not inputs or request.depends_on_values or request.state is not None:
            return None
        if any(y.dtype == object for y in prediction.values()):
            return None
        # All zeros and all ones differ in each byte of the values, and in no other.
        low, high = (encode(_fill(prediction, byte)) for byte in (0, 255))
        differing = np.flatnonzero(_as_array(low.body) != _as_array(high.body))
        outputs, at = [], 0
        for name, y in prediction.items():
            if not y.size:
                return None
            start = int(differing[at])
            outputs.append(_Slot(name, y.shape, y.dtype, slice(start, start + y.nbytes)))
            at += y.nbytes
        pattern = b"%b".join(
            text.replace(b"%", b"%%") for _, text in _cut_around(low.body, outputs)
        )
        pieces = tuple(piece for piece in _cut_around(body, inputs) if piece[1])
        shapes = {name: np.broadcast_to(0, x.shape) for name, x in request.feeds.items()}
        parts = pieces, tuple(inputs), tuple(outputs), low._replace(body=pattern)
        made = cls(replace(request, feeds=shapes), *parts)
        return (
            made
            if made.fill_responses(prediction.values(), 1) == [encode(prediction).body]
            else None
        )

    def read(self, body: Buffer) -> Buffer | None:
        """Compare all but the values. The cache key has made sure that the lengths are equal."""
        for span, piece in self.pieces:
            if body[span] != piece:
                return None
        return body

    def make_feeds(self, bodies: Sequence[Buffer]) -> dict[str, Array]:
        """Join the rows of all the bodies."""
        feeds, count = {}, len(bodies)
        for name, shape, dtype, span in self.inputs:
            if count == 1:
                feeds[name] = np.ndarray(shape, dtype, bodies[0], span.start)
            else:
                joined = b"".join([body[span] for body in bodies])
                feeds[name] = np.ndarray((count * shape[0], *shape[1:]), dtype, joined)
        if self.request.recheck:
            self.request.recheck(feeds)
        return feeds

    def fill_responses(self, results: Iterable[Array], count: int) -> list[bytes]:
        wholes = []
        for y, (name, shape, _, _) in zip(results, self.outputs, strict=True):
            if y.shape != (shape if count == 1 else (count * shape[0], *shape[1:])):
                raise ValueError(f"the output {name} has changed its shape")
            wholes.append(y.tobytes())
        pattern = self.response.body
        if count == 1:
            return [pattern % tuple(wholes)]
        columns = [_split(whole, len(whole) // count) for whole in wholes]
        return [pattern % row for row in zip(*columns, strict=True)]


def _split(whole: bytes, size: int) -> list[bytes]:
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def _find_slots(body: bytes, feeds: dict[str, Array]) -> list[_Slot] | None:
    whole, slots = _as_array(body), []
    for name, x in feeds.items():
        if not (x.flags.c_contiguous and np.may_share_memory(x, whole)):
            return None
        start = x.ctypes.data - whole.ctypes.data
        slots.append(_Slot(name, x.shape, x.dtype, slice(start, start + x.nbytes)))
    return slots


def _cut_around(body: bytes, slots: list[_Slot]) -> list[tuple[slice, bytes]]:
    spans = sorted((slot.span.start, slot.span.stop) for slot in slots)
    edges = [0, *(edge for span in spans for edge in span), len(body)]
    return [(span, body[span]) for span in map(slice, edges[::2], edges[1::2])]


def _fill(prediction: Prediction, byte: int) -> Prediction:
    return Prediction(
        (name, np.ndarray(y.shape, y.dtype, bytes([byte]) * y.nbytes))
        for name, y in prediction.items()
    )


def _as_array(body: bytes) -> Array:
    return np.frombuffer(body, np.uint8)
