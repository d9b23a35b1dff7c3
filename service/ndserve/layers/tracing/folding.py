"""Moves the division of an input's scaling into the weights that the input meets first.

The subtraction stays. Folded into a bias, a mean that is large beside its spread would cancel the
digits that matter, and a convolution's padding would no longer be zero.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ndserve.core.source import Array
from ndserve.layers.tracing.builder import Builder, Operator
from ndserve.layers.tracing.tensor import Tensor

# The axis that holds the features: in the data, and in the weights.
_FEATURE_AXES = {"Gemm": (1, 0), "Conv": (1, 1), "LSTM": (2, 2), "RNN": (2, 2)}
# Within this factor of 1, a divisor cannot take a sound weight out of float32's range.
_TAME = 1e15


def fold_scaling(g: Builder) -> None:
    """A division that nothing reads afterwards is dropped when the graph is written."""
    operators = list(g.operators)
    makers = {operator.outputs[0]: operator for operator in operators}
    g.operators.clear()
    for operator in operators:
        g.operators.append(_fold_divisor(g, operator, makers) or operator)


def _fold_divisor(g: Builder, product: Operator, makers: Mapping[str, Operator]) -> Operator | None:
    unusual = product.attributes.get("group", 1) > 1 or {"transA", "transB"} & {*product.attributes}
    if product.op not in _FEATURE_AXES or unusual:
        return None
    data, weights, *others = product.inputs
    found = _split_division(g, data, makers)
    if found is None:
        return None
    x, divisor = found
    in_data, in_weights = _FEATURE_AXES[product.op]
    if divisor.size != divisor.shape[in_data]:
        return None
    shape = g.shapes[weights]
    along_features = divisor.reshape(-1, *[1] * (len(shape) - 1 - in_weights))
    divided = Tensor(g, weights, shape) / along_features
    return replace(product, inputs=[x.value, divided.value, *others])


def _split_division(
    g: Builder, value: str, makers: Mapping[str, Operator]
) -> tuple[Tensor, Array] | None:
    """A tensor and a divisor of its rank whose quotient is `value`, if that is a scaled input."""
    if value not in makers:
        return None
    maker, shape = makers[value], g.shapes.get(value, ())
    if any(x.value == value for x in g.inputs.values()):
        division = makers.get(maker.inputs[0]) if maker.op == "Add" else maker
        if division is None or division.op != "Div":
            return None
        divisor = g.constants[division.inputs[1]]
        if not ((abs(divisor) > 1 / _TAME) & (abs(divisor) < _TAME)).all():
            return None
        x = Tensor(g, division.inputs[0], shape)
        if division is not maker:
            x = x + g.constants[maker.inputs[1]] * divisor
        return x, np.array(divisor, ndmin=x.rank)

    moves = maker.op in ("Transpose", "Reshape")
    found = _split_division(g, maker.inputs[0], makers) if moves else None
    if found is None:
        return None
    x, divisor = found
    if maker.op == "Transpose":
        return x.transpose(*maker.attributes["perm"]), divisor.transpose(maker.attributes["perm"])
    return (x.reshape(*shape), divisor.reshape([1] * len(shape))) if divisor.size == 1 else None
