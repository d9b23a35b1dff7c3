"""Reads a binary body again without parsing it, if only its arrays' values have changed."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ndserve.api.exchange import Plan
from ndserve.card import Shape
from ndserve.runtime.requests import Request


@dataclass(frozen=True, slots=True)
class Envelope:
    """The bytes of a body that lie outside its arrays, and the plan that they led to.

    The same bytes, under the same headers, would pass the same checks and give the same plan.
    """

    first: Plan
    # Each with its offset.
    pieces: tuple[tuple[bytes, int], ...]
    arrays: tuple[tuple[str, Shape, np.dtype[Any], int], ...]

    @classmethod
    def of(cls, body: bytes, plan: Plan) -> Self | None:
        """None unless each input is a plain view of the body, whose values no check has read."""
        request = plan.request
        if request.depends_on_values or request.state is not None:
            return None
        whole = np.frombuffer(body, np.uint8)
        if not all(
            x.flags.c_contiguous and np.may_share_memory(x, whole) for x in request.feeds.values()
        ):
            return None
        start = whole.ctypes.data
        offsets = {name: x.ctypes.data - start for name, x in request.feeds.items()}
        pieces, at = [], 0
        for name in sorted(offsets, key=offsets.__getitem__):
            pieces.append((body[at : offsets[name]], at))
            at = offsets[name] + request.feeds[name].nbytes
        pieces.append((body[at:], at))
        return cls(
            Plan(Request(request.variant, {}, request.outputs), plan.write, plan.inline_bytes),
            tuple(piece for piece in pieces if piece[0]),
            tuple((name, x.shape, x.dtype, offsets[name]) for name, x in request.feeds.items()),
        )

    def plan_for(self, body: bytes) -> Plan | None:
        """`body` has the length of the first."""
        for piece, offset in self.pieces:
            if not body.startswith(piece, offset):
                return None
        feeds = {}
        for name, shape, dtype, offset in self.arrays:
            feeds[name] = np.ndarray(shape, dtype, body, offset)
        first = self.first
        request = Request(first.request.variant, feeds, first.request.outputs)
        return Plan(request, first.write, first.inline_bytes)
