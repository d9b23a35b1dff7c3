"""Adds the pooling of a text's token vectors to its graph, so that those never leave it."""

import numpy as np
from onnx import ModelProto, TensorProto, helper

from ndserve.core.text import MASK, PROMPT_LENGTH, EmbeddingSpec, Pooling
from ndserve.transforms.builder import Tape, Value, declare
from ndserve.transforms.graphs import get_opset

_FLOAT = TensorProto.FLOAT
# CumSum came with this opset.
LEAST_OPSET = 11
# sentence-transformers divides by no less than these.
_LEAST_COUNT, _LEAST_NORM = 1e-9, 1e-12


def add_pooling(model: ModelProto, spec: EmbeddingSpec) -> str:
    """Give the name of the new output, which is float32 whatever the graph's own type."""
    tape, graph = Tape("pooling/", get_opset(model)), model.graph
    vectors = Value(tape, spec.output).cast(_FLOAT)
    if spec.pooling:
        if any(value.name == MASK for value in graph.input):
            mask = Value(tape, MASK).cast(_FLOAT).unsqueeze(2)
        else:
            mask = vectors.slice(2, 0, 1).apply("Mul", 0.0) + 1.0
        # These number the tokens from 1.
        places = mask.apply("CumSum", tape.constant(1, TensorProto.INT64))
        if not spec.include_prompt:
            mask = _leave_out_prompt(model, mask, places)
        first, *others = (_pool(vectors, mask, places, kind) for kind in spec.pooling)
        vectors = first.apply("Concat", *others, axis=1) if others else first
    if spec.normalize:
        vectors = vectors / vectors.reduce("ReduceL2", [1], keep=True).apply("Max", _LEAST_NORM)
    if spec.dimensions:
        vectors = vectors.slice(1, 0, spec.dimensions)
    tape.insert_into(graph)
    graph.output.append(declare(vectors))
    return vectors.name


def _leave_out_prompt(model: ModelProto, mask: Value, places: Value) -> Value:
    """The new input has a default, so that callers who send tokens need not know of it."""
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info(PROMPT_LENGTH, _FLOAT, [None, 1]))
    graph.initializer.append(helper.make_tensor(PROMPT_LENGTH, _FLOAT, [1, 1], [0]))
    return mask * places.step("Greater", Value(mask.tape, PROMPT_LENGTH, _FLOAT).unsqueeze(2))


def _pool(tokens: Value, mask: Value, places: Value, kind: Pooling) -> Value:
    """`tokens` is [N, T, D], and `mask` and `places` are [N, T, 1]."""
    if kind == "max":
        return tokens.unless(mask.test("Less", 0.5), -np.inf).reduce("ReduceMax", [1])
    if kind in ("cls", "last"):
        axis = mask.tape.constant(1, TensorProto.INT64)
        counts = mask.apply("CumSum", axis, reverse=int(kind == "last"))
        mask = mask * counts.step("Less", 1.5)
    weights = mask * places if kind == "weighted_mean" else mask
    total = weights.sum([1]).apply("Max", _LEAST_COUNT)
    divisor = total.apply("Sqrt") if kind == "mean_sqrt_len" else total
    return (tokens * weights).sum([1]) / divisor
