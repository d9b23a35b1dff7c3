"""Answers a binary body again with no parsing and no encoding, if only its values have changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.source import Array, Variant
from ndserve.runtime.engine import Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.server.context import INLINE_BINARY, Answer, Plan

Body = bytes | memoryview


class _Slot(NamedTuple):
    """Where an array's values lie in a body."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    span: slice


@dataclass(frozen=True, slots=True, eq=False)
class Envelope:
    """The bytes of a body and of its answer that lie outside their arrays.

    The same bytes, under the same headers, would pass the same checks and lead to the same answer.
    """

    variant: Variant
    pieces: tuple[tuple[slice, bytes], ...]
    inputs: tuple[_Slot, ...]
    outputs: tuple[_Slot, ...]
    wanted: tuple[str, ...]
    # Its body has a %b for each output.
    answer: Answer
    recheck: Callable[[Mapping[str, Array]], None] | None

    @classmethod
    def of(cls, body: bytes, plan: Plan, prediction: Prediction) -> Self | None:
        """None unless the inputs are plain views of the body, whose values no check has read, and
        the answer holds the outputs as they are."""
        request = plan.request
        if plan.inline_bytes != INLINE_BINARY or request.depends_on_values:
            return None
        inputs = _views(body, request.feeds) if request.state is None else None
        if not inputs:
            return None
        # All zeros and all ones differ in each byte of the values, and in no other.
        low, high = (plan.write(_filled(prediction, byte)) for byte in (0, 255))
        differing = np.flatnonzero(_as_array(low.body) != _as_array(high.body))
        outputs, at = [], 0
        for name, y in prediction.items():
            if not y.size:
                return None
            start = int(differing[at])
            outputs.append(_Slot(name, y.shape, y.dtype, slice(start, start + y.nbytes)))
            at += y.nbytes
        form = b"%b".join(text.replace(b"%", b"%%") for _, text in _around(low.body, outputs))
        pieces = tuple(piece for piece in _around(body, inputs) if piece[1])
        answer = low._replace(body=form)
        slots = tuple(inputs), tuple(outputs)
        made = cls(request.variant, pieces, *slots, request.outputs, answer, request.recheck)
        return made if made.answers(prediction, 1) == [plan.write(prediction).body] else None

    def fits(self, body: Body) -> bool:
        """`body` has the length of the first."""
        for span, piece in self.pieces:  # noqa: SIM110 (a generator would double the time)
            if body[span] != piece:
                return False
        return True

    def request_for(self, bodies: Sequence[Body]) -> RunRequest:
        """One request, with the rows of all."""
        feeds, count = {}, len(bodies)
        for name, shape, dtype, span in self.inputs:
            if count == 1:
                feeds[name] = np.ndarray(shape, dtype, bodies[0], span.start)
            else:
                joined = b"".join([body[span] for body in bodies])
                feeds[name] = np.ndarray((count * shape[0], *shape[1:]), dtype, joined)
        if self.recheck:
            self.recheck(feeds)
        return RunRequest(self.variant, feeds, self.wanted)

    def answers(self, prediction: Prediction, count: int) -> list[bytes]:
        wholes = []
        for name, shape, _, _ in self.outputs:
            y = prediction[name]
            if y.shape != (shape if count == 1 else (count * shape[0], *shape[1:])):
                raise ValueError(f"the output {name} has changed its shape")
            wholes.append(y.tobytes())
        form = self.answer.body
        if count == 1:
            return [form % tuple(wholes)]
        columns = [_parts(whole, len(whole) // count) for whole in wholes]
        return [form % row for row in zip(*columns, strict=True)]


def _parts(whole: bytes, size: int) -> list[bytes]:
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def _views(body: bytes, feeds: dict[str, Array]) -> list[_Slot] | None:
    whole, slots = _as_array(body), []
    for name, x in feeds.items():
        if not (x.flags.c_contiguous and np.may_share_memory(x, whole)):
            return None
        start = x.ctypes.data - whole.ctypes.data
        slots.append(_Slot(name, x.shape, x.dtype, slice(start, start + x.nbytes)))
    return slots


def _around(body: bytes, slots: list[_Slot]) -> list[tuple[slice, bytes]]:
    spans = sorted((slot.span.start, slot.span.stop) for slot in slots)
    edges = [0, *(edge for span in spans for edge in span), len(body)]
    return [(span, body[span]) for span in map(slice, edges[::2], edges[1::2])]


def _filled(prediction: Prediction, byte: int) -> Prediction:
    return Prediction(
        (name, np.ndarray(y.shape, y.dtype, bytes([byte]) * y.nbytes))
        for name, y in prediction.items()
    )


def _as_array(body: bytes) -> Array:
    return np.frombuffer(body, np.uint8)
