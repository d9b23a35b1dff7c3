"""Follows values through any graph, whether it is made of layers or of ONNX nodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from ndserve.core.card import Activation

_T = TypeVar("_T")
# Each value has the operator that makes it, and the values which that reads.
Makers = Mapping[str, tuple[str, Sequence[str]]]

# These operators move the values of their first input about, and change none.
MOVES = frozenset(
    "Expand Flatten Gather Identity Reshape Slice Squeeze Transpose Unsqueeze".split()
)

_KEEPING = MOVES | {"Cast", "DequantizeLinear", "Dropout", "GatherElements", "QuantizeLinear"}
_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "Sigmoid": "sigmoid",
    "HardSigmoid": "sigmoid",
}


def find_reachable(
    starts: Iterable[_T], follow: Callable[[_T], Sequence[_T]]
) -> dict[_T, Sequence[_T]]:
    """Find the starts and all that they lead to, each with its next steps. A cycle does no harm."""
    found: dict[_T, Sequence[_T]] = {}
    pending = list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found[item] = follow(item)
            pending += found[item]
    return found


def find_activation(value: str, makers: Makers) -> Activation | None:
    """Find the activation that made every element of a value, if one kind did."""

    def list_kept(name: str) -> Sequence[str]:
        operator, inputs = makers.get(name, ("", ()))
        return inputs if operator == "Concat" else inputs[:1] if operator in _KEEPING else ()

    ends = (name for name, kept in find_reachable([value], list_kept).items() if not kept)
    found = {_ACTIVATIONS.get(makers[name][0]) if name in makers else None for name in ends}
    return found.pop() if len(found) == 1 else None
