"""Adds to a graph what an explanation takes gradients through: gates on tokens, and log-odds.

A token has no gradient, so its embedding is multiplied by a gate, an input of the tokens' shape.
A probability near 0 or 1 has none in float32, but its log-odds rise in the same direction.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import onnx
from onnx import NodeProto, TensorProto, helper

from ndserve.core.card import Signature
from ndserve.core.source import Graph, GraphSource, Variant
from ndserve.core.walks import MOVES, find_reachable
from ndserve.transforms.builder import FLOATS, Tape, Value
from ndserve.transforms.graphs import (
    find_ancestors,
    find_origin,
    get_operator,
    get_opset,
    list_reads,
    read_attributes,
    set_nodes,
)

GATE, TOKENS, ODDS = "gate/", "tokens/", "odds/"

# These operators leave each token where it is.
_RECODES = frozenset("Abs Add Cast Clip Div Floor Max Min Mod Mul Round Sub Where".split())
# Only one class of a softmax can be above this, whatever the rounding.
_LIKELY = 0.75
_FAR = 1e30


class GraphIndex:
    """Parses a graph, and tells how its values are connected."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        self.model = onnx.load_from_string(graph.model)
        whole = self.model.graph
        self.nodes = find_ancestors((y.name for y in whole.output), whole.node)
        self.makers = {name: node for node in self.nodes for name in node.output}
        # This names the inputs whose values each value depends on.
        self.origins = {spec.name: {spec.name} for spec in signature.required_inputs}
        for node in self.nodes:
            if get_operator(node) not in ("Shape", "Size"):
                found = set[str]().union(*(self.origins.get(name, ()) for name in list_reads(node)))
                self.origins |= dict.fromkeys(node.output if found else (), found)
        self._stored = {tensor.name: tensor for tensor in whole.initializer}

    def find_embeddings(self) -> Iterator[tuple[str, list[NodeProto], NodeProto, TensorProto]]:
        """Give each embedding's input, the moves that its tokens make, its Gather and its table."""
        for node in self.nodes:
            if get_operator(node) != "Gather" or any(x.i for x in node.attribute):
                continue
            table, value, moves = self._find_stored(node.input[0]), node.input[1], list[NodeProto]()
            while step := self.makers.get(value):
                operator = get_operator(step)
                fed = [x for x in step.input[operator == "Where" :] if x in self.origins]
                if len(fed) != 1 or operator not in MOVES | _RECODES:
                    break
                if operator in MOVES and fed[0] == step.input[0]:
                    moves.insert(0, step)
                value = fed[0]
            if table and table.data_type in FLOATS and not step and value in self.origins:
                yield value, moves, node, table

    def find_last_operators(self, value: str) -> set[str]:
        """Find what computed a value's elements, before they were only moved or masked."""
        reached = find_reachable([value], self.list_moved_inputs)
        ends = (self.makers.get(name) for name, moved in reached.items() if not moved)
        return {get_operator(node) if node else "" for node in ends}

    def list_moved_inputs(self, value: str) -> list[str]:
        """List the inputs whose elements the node that makes a value only moves or masks."""
        node = self.makers.get(value, NodeProto())
        operator, fed = get_operator(node), [name for name in node.input if name in self.origins]
        # A factor that is neither stored nor from the inputs is a mask.
        masks = operator == "Mul" and len(fed) == 1 and not any(map(self._find_stored, node.input))
        if masks or operator == "Concat":
            return fed
        return list(node.input[:1]) if operator in MOVES else []

    def _find_stored(self, name: str) -> TensorProto | None:
        name = find_origin(name, self.makers, ["Identity"])
        node = self.makers.get(name)
        if node and get_operator(node) == "Constant":
            return node.attribute[0].t
        return self._stored.get(name)


@dataclass(frozen=True)
class Probes:
    """A `Variant.transform` that adds `gate/<input>` for each of `tokens`, and `odds/<output>`."""

    tokens: tuple[str, ...] = ()

    def __call__(self, source: GraphSource) -> GraphSource:
        return _ProbedSource(source, self.tokens)


class _ProbedSource:
    def __init__(self, source: GraphSource, tokens: Collection[str]) -> None:
        self._source, self._tokens = source, tokens
        self.signature, self.activations = source.signature, source.activations
        self.private = source.private

    def graph(self, variant: Variant) -> Graph:
        graph = self._source.graph(variant)
        index = GraphIndex(graph, self.signature)
        whole, tape = index.model.graph, Tape("probe/", get_opset(index.model))
        if self._tokens:
            _add_gates(index, tape, self._tokens)
        seeded = (name for name, _ in (variant.backward.epsilons if variant.backward else ()))
        odds = {
            name: _add_log_odds(index, tape, graph.outputs[name.removeprefix(ODDS)])
            for name in seeded
            if name not in graph.outputs
        }
        for name in set(odds.values()) - set(graph.outputs.values()):
            whole.output.add(name=name)
        set_nodes(whole, [*whole.node, *tape.nodes])
        return replace(
            graph,
            model=index.model.SerializeToString(),
            outputs={**graph.outputs, **odds},
            taps={**graph.taps, **{GATE + name: GATE + name for name in self._tokens}},
        )


def _add_gates(index: GraphIndex, tape: Tape, names: Collection[str]) -> None:
    """The look-ups read `tokens/<input>`, so the input's other columns can still vary."""
    whole = index.model.graph
    for declared in [x for x in whole.input if x.name in names]:
        whole.input.add(name=TOKENS + declared.name, type=declared.type)
        gate_input = whole.input.add(name=GATE + declared.name, type=declared.type)
        gate_input.type.tensor_type.elem_type = TensorProto.FLOAT
    embeddings = list(index.find_embeddings())
    fixed = {name: TOKENS + name for name in names}
    for node in find_ancestors([gather.input[1] for _, _, gather, _ in embeddings], index.nodes):
        if any(name in fixed for name in node.input):
            copies = tape.copy(node, [fixed.get(name, name) for name in node.input])
            fixed.update(zip(node.output, copies, strict=True))
    for name, moves, gather, table in embeddings:
        gate = GATE + name
        for move in moves:
            [gate] = tape.copy(move, [gate, *move.input[1:]])
        factor = Value(tape, gate).cast(table.data_type).unsqueeze(*range(1 - len(table.dims), 0))
        [rows] = tape.copy(gather, [gather.input[0], fixed[gather.input[1]]])
        gather.CopyFrom(helper.make_node("Mul", [rows, factor.name], list(gather.output)))


def _add_log_odds(index: GraphIndex, tape: Tape, value: str) -> str:
    """Add a value with the gradient of the log-odds in those elements that are probabilities."""
    if (node := index.makers.get(value)) is None:
        return value
    if get_operator(node) == "Sigmoid":
        return tape.add("Identity", node.input[:1])[0]
    if get_operator(node) == "Softmax":
        return _add_softmax_odds(tape, node).name
    odds = {name: _add_log_odds(index, tape, name) for name in index.list_moved_inputs(value)}
    if all(name == new for name, new in odds.items()):
        return value
    return tape.copy(node, [odds.get(name, name) for name in node.input])[0]


def _add_softmax_odds(tape: Tape, node: NodeProto) -> Value:
    """log p - log(1 - p) loses the likely class to rounding, so that one is treated apart.

    With its logit moved far down, its LogSoftmax is the logit less the log-sum-exp of the others,
    plus a constant.
    """
    logits, axis = Value(tape, node.input[0]).cast(TensorProto.FLOAT), read_attributes(node)
    p = logits.apply("Softmax", **axis)
    likely = p.step("Greater", _LIKELY)
    unlikely = 1.0 - likely
    plain = logits.apply("LogSoftmax", **axis) - (1.0 - p * unlikely).apply("Log")
    apart = (logits - likely * _FAR).apply("LogSoftmax", **axis)
    return apart * likely + plain * unlikely
