"""Tells from a graph's last operators whether an output holds probabilities."""

from collections.abc import Mapping, Sequence

from ndserve.core.card import Activation

# For each value, the operator that makes it and the values which that reads.
Makers = Mapping[str, tuple[str, Sequence[str]]]

# These move the values of their first input about, and change none.
MOVES = frozenset(
    "Expand Flatten Gather Identity Reshape Slice Squeeze Transpose Unsqueeze".split()
)

_KEEPING = MOVES | {"Cast", "DequantizeLinear", "Dropout", "GatherElements", "QuantizeLinear"}
_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "Sigmoid": "sigmoid",
    "HardSigmoid": "sigmoid",
}


def find_activation(value: str, makers: Makers) -> Activation | None:
    """The activation that made every element of a value, if one kind did."""
    found, seen, pending = set[Activation | None](), set(), [value]
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            operator, inputs = makers.get(name, ("", ()))
            if operator == "Concat" or operator in _KEEPING:
                pending += inputs if operator == "Concat" else inputs[:1]
            else:
                found.add(_ACTIVATIONS.get(operator))
    return found.pop() if len(found) == 1 else None
