"""Follows a graph from its inputs to its outputs, and says where its rows may first mix."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

from onnx import GraphProto, ModelProto, NodeProto, TypeProto, inliner, shape_inference

from ndserve.core.card import FREE
from ndserve.core.errors import quoted
from ndserve.transforms import graphs

# Importing these modules registers their rules.
from ndserve.transforms.rows import arithmetic, estimators, indexing, networks, shaping  # noqa: F401
from ndserve.transforms.rows.sizes import BATCH, Sizes, has_batch, make_symbol, require
from ndserve.transforms.rows.values import RULES, Call, Value, read_tensor

# Only these may read padded tokens, since not even their shape is the same in any batch.
_READING_TOKENS = ("Flatten", "Identity", "Reshape", "TfIdfVectorizer")


class _Mixing(Exception):
    """Holds the clause that users are shown."""


def find_row_mixing(model: ModelProto) -> str | None:
    """Give None if each row of every output is what that row gives alone, or else the cause."""
    try:
        _Analysis(model).run()
    except _Mixing as mixing:
        return str(mixing)
    except Exception:
        # onnxruntime will say what is wrong with the graph, if it objects at all.
        return "the graph is malformed"
    return None


class _Analysis:
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self.opset = graphs.get_opset(model)
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._values: dict[str, Value | None] = {"": None}

    def run(self) -> None:
        graph, values = self._model.graph, self._values
        values |= {x.values.name: Value(tuple(x.dims)) for x in graph.sparse_initializer}
        for x in graph.input:
            if x.name not in self.stored:
                values[x.name] = _read_input(x.name, x.type)
        values |= {name: read_tensor(tensor) for name, tensor in self.stored.items()}
        nodes = (self._light if self._model.functions else self._model).graph.node
        if not self._follow(nodes):
            require(self._follow(graphs.find_ancestors((y.name for y in graph.output), nodes)))
        for y in graph.output:
            value = values[y.name] or Value(None)
            if value.leak:
                raise _Mixing(value.leak)
            if not value.sizes or value.sizes[0] != BATCH:
                raise _Mixing(
                    f"the output {quoted(y.name)} does not have one row for each row sent"
                )

    def follow_body(self, body: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        inner, own = copy(self), {tensor.name: tensor for tensor in body.initializer}
        given = {x.name: value for x, value in zip(body.input, inputs, strict=True)}
        inner.stored = {x: y for x, y in self.stored.items() if x not in given} | own
        inner._values = self._values | {x: read_tensor(y) for x, y in own.items()} | given
        # A body may reuse a name of the graph around it, whose shape is then another's.
        inner._types = {}
        require(inner._follow(body.node))
        return [inner._values[y.name] or Value(None) for y in body.output]

    def _follow(self, nodes: Sequence[NodeProto]) -> bool:
        """Give False if a node comes before one that feeds it, as onnxruntime allows."""
        for node in nodes:
            try:
                inputs = [self._values[name] for name in node.input]
            except KeyError:
                return False
            call = Call(node, graphs.get_operator(node), inputs, self)
            self._values |= self._apply(call)
        return True

    def _apply(self, call: Call) -> dict[str, Value]:
        operator = call.operator
        if operator.startswith(graphs.RANDOM) or (operator == "Dropout" and _is_training(call)):
            raise _Mixing(call.describe("draws random numbers"))
        try:
            return _apply_rule(call)
        except Exception:
            # A rule that trips over a malformed node has proved nothing either.
            is_shared = all(value.is_shared for value in call.list_inputs())
            if is_shared and not graphs.get_subgraphs(call.node):
                return {name: Value(self.infer_shape(name)) for name in call.node.output if name}
            raise _Mixing(call.describe(_explain(call))) from None

    def infer_shape(self, name: str) -> Sizes | None:
        """Only numbers are taken from ONNX's inference, since sizes' names prove nothing."""
        shape = graphs.read_shape(self._types[name]) if name in self._types else None
        return shape and tuple(make_symbol() if size == FREE else size for size in shape)

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        graph = shape_inference.infer_shapes(self._light).graph
        return {x.name: x.type for x in (*graph.value_info, *graph.output)}

    @cached_property
    def _light(self) -> ModelProto:
        light = graphs.strip_claims(self._model)
        return inliner.inline_local_functions(light) if light.functions else light


def _read_input(name: str, kind: TypeProto) -> Value:
    shape = graphs.read_shape(kind)
    if not shape:
        raise _Mixing(f"the input {quoted(name)} has no batch axis")
    if shape[0] != FREE:
        raise _Mixing(f"the input {quoted(name)} has a fixed batch of {shape[0]}")
    return Value((BATCH, *(make_symbol() if size == FREE else size for size in shape[1:])))


def _is_training(call: Call) -> bool:
    return call.has(2) and call[2].items != (False,)


def _apply_rule(call: Call) -> dict[str, Value]:
    """Give the node's outputs, with the leaks that they inherit."""
    require(call.operator in _READING_TOKENS or all(x.padding is None for x in call.list_inputs()))
    results = RULES[call.operator](call)
    results = [results] if isinstance(results, Value) else results
    unread = (x for i, x in enumerate(call.inputs) if x and x.leak and i not in call.understood)
    leak = next((x.leak for x in unread), None)
    outputs = {}
    for position, name in enumerate(call.node.output):
        if name:
            value = results[position]
            if value is None:
                raise LookupError(name)
            if value.items is None or any(map(has_batch, value.items)):
                value.leak = value.leak or leak
            outputs[name] = value
    return outputs


def _explain(call: Call) -> str:
    if call.node.op_type.startswith("DynamicQuantize"):
        return "has one scale for the whole batch"
    if call.operator in RULES:
        return "is used in a way that may mix rows"
    return "is not known to keep rows apart"
