"""An ONNX file as a graph source, with the inputs and outputs that its graph declares."""

from collections import Counter
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from ndserve.core.card import FREE, Shape, Signature, TensorSpec, fits
from ndserve.core.errors import InputError, ModelError, quoted
from ndserve.core.scaling import Scalings
from ndserve.core.source import Array, Graph, Variant
from ndserve.core.table import STRING
from ndserve.core.text import EmbeddingSpec
from ndserve.core.walks import find_activation
from ndserve.core.weight_store import releasing_pages
from ndserve.formats.onnx.estimators import Estimator
from ndserve.formats.onnx.external import INPUTS_HAVE_DEFAULTS, WAS_CONSTANT, put_inside
from ndserve.transforms.builder import FLOATS
from ndserve.transforms.dataflow import (
    find_computed,
    find_sized_by_values,
    find_vocabularies,
    has_loops,
    is_steady,
)
from ndserve.transforms.estimators.classes import Scores
from ndserve.transforms.estimators.corrections import correct_conversion
from ndserve.transforms.estimators.nodes import is_estimator, is_from_sklearn
from ndserve.transforms.graphs import read_shape, read_values
from ndserve.transforms.guards import guard_against_empty
from ndserve.transforms.pool_sizes import PoolSizeCheck
from ndserve.transforms.pooling import add_pooling
from ndserve.transforms.rows import find_row_mixing
from ndserve.transforms.scaling import add_scalings

_SERVED = "a tensor of real numbers or texts"


class OnnxSource:
    def __init__(
        self, model: ModelProto, weights: Mapping[str, Array], input_shapes: Mapping[str, Shape]
    ) -> None:
        self._model = model
        self._weights = weights
        self._embedding: EmbeddingSpec | None = None
        estimator = Estimator(model) if is_estimator(model) else None
        self.signature, self.ignored = _read_signature(model, input_shapes)
        self.scores: list[Scores] = []
        if estimator:
            self.signature, self.scores = estimator.describe(self.signature)
            self.ignored += estimator.ignored
        graph = model.graph
        self.activations: Collection[str] = dict.fromkeys(
            name for node in graph.node for name in node.output if name
        )
        sent = {value.name for value in graph.input} - {x.name for x in graph.initializer}
        self.private: Collection[str] = set(self.activations) - find_computed(graph, sent)
        # An imputer of scikit-learn's may store the rows that it was fitted to, with their gaps.
        if not is_from_sklearn(model):
            with releasing_pages(weights.values()):
                _refuse_nan(model, weights)

    def scale(self, scalings: Scalings) -> None:
        """Put the scalings into the graph, which keeps its input and output names."""
        add_scalings(self._model.graph, self.signature, scalings)
        self.signature = scalings.apply_to(self.signature)

    def correct_conversion(self) -> None:
        self.ignored += correct_conversion(self._model)

    def pool(self, embedding: EmbeddingSpec) -> None:
        """Have the variants that serve give vectors too. An export keeps the owner's graph."""
        self._embedding = embedding

    def plain_model(self) -> ModelProto:
        """The graph with all its weights inside."""
        model = deepcopy(self._model)
        put_inside(model, self._weights)
        return model

    def graph(self, variant: Variant) -> Graph:
        if variant.stateful:
            raise InputError("an ONNX file takes no state; send its state tensors as inputs")
        model = self._model
        if variant.empty and variant.backward:
            raise InputError("an input has a size of zero, and so there is no gradient")
        embedding = None if variant.backward or variant.transform else self._embedding
        if variant.activations or variant.empty or embedding:
            model = deepcopy(self._model)
            model.graph.output.extend(ValueInfoProto(name=name) for name in variant.activations)
        if variant.empty:
            guard_against_empty(model.graph, (spec.name for spec in self.signature.inputs))
        names = [*(spec.name for spec in self.signature.outputs), *variant.activations]
        outputs = {name: name for name in names}
        if embedding:
            outputs[embedding.name] = add_pooling(model, embedding)
        return Graph(
            model.SerializeToString(),
            outputs,
            # The analysis takes every size to be positive.
            independent_rows=not (variant.activations or variant.empty or self._row_mixing),
            check=self._pool_sizes.check,
            weights=self._weights,
            row_mixing=self._row_mixing,
        )

    @cached_property
    def _pool_sizes(self) -> PoolSizeCheck:
        return PoolSizeCheck(self._model, self._weights)

    @cached_property
    def _row_mixing(self) -> str | None:
        return find_row_mixing(self._model)


def _refuse_nan(model: ModelProto, external: Mapping[str, Array]) -> None:
    for tensor in model.graph.initializer:
        # A lone NaN is a fill value, and not a weight that diverged. So may a Constant's be.
        is_weight = np.prod(tensor.dims) > 1 and tensor.doc_string != WAS_CONSTANT
        if tensor.data_type in FLOATS and is_weight:
            try:
                values = read_values(tensor, external)
            except ValueError as error:
                raise ModelError(f"the weight {quoted(tensor.name)} is damaged: {error}") from None
            # The least value is NaN if any is, and finding it takes no temporary array.
            if np.isnan(values.min()):
                raise ModelError(f"the weight {quoted(tensor.name)} holds NaN")


def _read_signature(
    model: ModelProto, input_shapes: Mapping[str, Shape]
) -> tuple[Signature, list[str]]:
    """The signature, with the required inputs first, and notes on what it leaves out."""
    graph = model.graph
    defaults = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    sent = [value for value in graph.input if value.name not in defaults]
    required = [value for value in sent if not value.type.HasField("optional_type")] or sent
    others = graph.input if model.ir_version >= INPUTS_HAVE_DEFAULTS else sent
    optional = [value for value in others if value not in required]
    ends = [TensorSpec(y.name, _read_dtype(y.type), read_shape(y.type) or ()) for y in graph.output]
    outputs = [y for y in ends if y.dtype]
    if not required or not outputs:
        raise ModelError(f"the ONNX graph needs an input, and an output that is {_SERVED}")
    left_out = (y.name for y in ends if not y.dtype)
    ignored = [f"the output {quoted(name)}, which is not {_SERVED}" for name in left_out]

    inputs = [_read_input(value, input_shapes.get(value.name)) for value in required]
    for value in optional:
        stored = defaults.get(value.name) if read_shape(_unwrap(value)) is None else None
        try:
            spec = _read_input(value, input_shapes.get(value.name, stored))
        except ModelError as error:
            ignored.append(f"an optional input, since {error}")
        else:
            inputs.append(replace(spec, optional=True))
    readers = Counter(name for node in graph.node for name in node.input)
    # A float that is used in other ways too is a measurement, and keeps its gradient.
    measured = {x.name for x in inputs if "float" in x.dtype and readers[x.name] > 1}
    sizes = {name: size for name, size in find_vocabularies(graph).items() if name not in measured}
    makers = {name: (node.op_type, node.input) for node in graph.node for name in node.output}
    signature = Signature(
        tuple(replace(x, vocabulary=sizes.get(x.name), counts_back=True) for x in inputs),
        tuple(replace(y, made_by=find_activation(y.name, makers)) for y in outputs),
        loops=has_loops(model),
        steady=is_steady(model),
        sized_by_values=find_sized_by_values(model, [value.name for value in sent]),
    )
    return signature, ignored


def _unwrap(value: ValueInfoProto) -> TypeProto:
    kind = value.type
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _read_dtype(kind: TypeProto) -> str:
    """The NumPy name of a tensor's type, or nothing for sequences, maps and the like."""
    code = kind.tensor_type.elem_type
    if code == TensorProto.STRING:
        return STRING
    if code not in helper.get_all_tensor_dtypes():
        return ""
    dtype = helper.tensor_dtype_to_np_dtype(code)
    return dtype.name if dtype.kind in "biuf" and dtype.isbuiltin == 1 else ""


def _read_input(value: ValueInfoProto, declared: Shape | None) -> TensorSpec:
    name, dtype, shape = value.name, _read_dtype(_unwrap(value)), read_shape(_unwrap(value))
    if not dtype:
        raise ModelError(f"the input {quoted(name)} is not {_SERVED}")
    if shape is None and declared is None:
        raise ModelError(
            f"the input {quoted(name)} has no shape; give it under [inputs] in model.toml"
        )
    spec = TensorSpec(name, dtype, shape or ())
    if declared is None:
        return spec
    if shape is not None and len(shape) == len(declared):
        declared = tuple(
            max(pair) if FREE in pair else pair[0] for pair in zip(declared, shape, strict=True)
        )
    if shape is not None and not fits(declared, shape):
        raise ModelError(
            f"model.toml gives {name!r} the shape {list(declared)}, but it has {list(shape)}"
        )
    return replace(spec, shape=declared)
