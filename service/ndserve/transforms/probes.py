"""Adds to a graph what an explanation takes gradients through: gates on tokens, and log-odds.

A token has no gradient, so its embedding is multiplied by a gate, an input of the tokens' shape.
A probability near 0 or 1 has none in float32, but its log-odds rise in the same direction.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ndserve.core.card import Signature
from ndserve.core.probabilities import MOVES
from ndserve.core.source import Graph, GraphSource, Variant
from ndserve.transforms.graphs import find_ancestors, get_operator, list_reads

GATE, TOKENS, ODDS = "gate/", "tokens/", "odds/"

# These leave each token where it is.
_RECODES = frozenset("Abs Add Cast Clip Div Floor Max Min Mod Mul Round Sub Where".split())
_TABLES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
# From this opset on, Unsqueeze takes its axes as an input.
_AXES_AS_INPUT = 13
# Only one class of a softmax can be above this, whatever the rounding.
_LIKELY = 0.75
_FAR = 1e30


class Wiring:
    """Reads a graph's connections, and appends to it."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        self.model = onnx.load_from_string(graph.model)
        whole = self.model.graph
        self.nodes = find_ancestors((y.name for y in whole.output), whole.node)
        self.makers = {name: node for node in self.nodes for name in node.output}
        # The inputs whose values each value depends on.
        self.origins = {spec.name: {spec.name} for spec in signature.required_inputs}
        for node in self.nodes:
            if get_operator(node) not in ("Shape", "Size"):
                found = set[str]().union(*(self.origins.get(name, ()) for name in list_reads(node)))
                self.origins |= dict.fromkeys(node.output if found else (), found)
        self._stored = {tensor.name: tensor for tensor in whole.initializer}
        self._numbers = count()

    def look_ups(self) -> Iterator[tuple[str, list[NodeProto], NodeProto, TensorProto]]:
        """For each embedding: its input, the moves that the tokens make, the Gather, the table."""
        for node in self.nodes:
            if get_operator(node) != "Gather" or any(x.i for x in node.attribute):
                continue
            table, value, moves = self._table(node.input[0]), node.input[1], list[NodeProto]()
            while step := self.makers.get(value):
                operator = get_operator(step)
                fed = [x for x in step.input[operator == "Where" :] if x in self.origins]
                if len(fed) != 1 or operator not in MOVES | _RECODES:
                    break
                if operator in MOVES and fed[0] == step.input[0]:
                    moves.insert(0, step)
                value = fed[0]
            if table and table.data_type in _TABLES and not step and value in self.origins:
                yield value, moves, node, table

    def gate(self, names: Collection[str]) -> None:
        """The look-ups read `tokens/<input>`, so the input's other columns can still vary."""
        whole = self.model.graph
        for declared in [x for x in whole.input if x.name in names]:
            whole.input.add(name=TOKENS + declared.name, type=declared.type)
            gate = whole.input.add(name=GATE + declared.name, type=declared.type)
            gate.type.tensor_type.elem_type = TensorProto.FLOAT
        found = list(self.look_ups())
        indices = [gather.input[1] for _, _, gather, _ in found]
        fixed = {name: TOKENS + name for name in names}
        for node in find_ancestors(indices, self.nodes):
            if any(name in fixed for name in node.input):
                copy = self._copy(node, [fixed.get(name, name) for name in node.input])
                fixed.update(zip(node.output, copy.output, strict=True))
        for name, moves, gather, table in found:
            share = GATE + name
            for move in moves:
                [share] = self._copy(move, [share, *move.input[1:]]).output
            share = self._widened(self._add("Cast", share, to=table.data_type), len(table.dims) - 1)
            [rows] = self._copy(gather, [gather.input[0], fixed[gather.input[1]]]).output
            gather.CopyFrom(helper.make_node("Mul", [rows, share], list(gather.output)))

    def makers_of_elements(self, value: str) -> set[str]:
        """The operators that computed a value's elements, before they were only moved or masked."""
        found, seen, pending = set(), set(), [value]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                node = self.makers.get(name)
                pending += (sources := self._passed_on(node) if node else [])
                if not sources:
                    found.add(get_operator(node) if node else "")
        return found

    def log_odds(self, value: str) -> str:
        """A value with the gradient of the log-odds in those elements that are probabilities."""
        node = self.makers.get(value)
        if node is None:
            return value
        operator = get_operator(node)
        if operator == "Sigmoid":
            return self._add("Identity", node.input[0])
        if operator == "Softmax":
            return self._softmax_odds(node)
        odds = {name: self.log_odds(name) for name in self._passed_on(node)}
        if all(name == new for name, new in odds.items()):
            return value
        return self._copy(node, [odds.get(name, name) for name in node.input]).output[0]

    def serialized(self, outputs: Iterable[str]) -> bytes:
        whole = self.model.graph
        whole.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        ordered = onnx.GraphProto(node=find_ancestors((y.name for y in whole.output), whole.node))
        del whole.node[:]
        whole.node.extend(ordered.node)
        return self.model.SerializeToString()

    def _passed_on(self, node: NodeProto) -> list[str]:
        """The inputs whose elements a node only moves or masks."""
        operator, fed = get_operator(node), [name for name in node.input if name in self.origins]
        # A factor that is neither stored nor from the inputs is a mask.
        masks = operator == "Mul" and len(fed) == 1 and not any(map(self._table, node.input))
        if masks or operator == "Concat":
            return fed
        return list(node.input[:1]) if operator in MOVES else []

    def _softmax_odds(self, node: NodeProto) -> str:
        """log p - log(1 - p) loses the likely class to rounding, so that one is treated apart.

        With its logit moved far down, its LogSoftmax is the logit less the log-sum-exp of the
        others, plus a constant.
        """
        axis = {x.name: x.i for x in node.attribute}
        logits = self._add("Cast", node.input[0], to=TensorProto.FLOAT)
        p = self._add("Softmax", logits, **axis)
        likely = self._add("Cast", self._add("Greater", p, _LIKELY), to=TensorProto.FLOAT)
        unlikely = self._add("Sub", 1.0, likely)
        lowered = self._add("Sub", logits, self._add("Mul", likely, _FAR))
        rest = self._add("Log", self._add("Sub", 1.0, self._add("Mul", p, unlikely)))
        plain = self._add("Sub", self._add("LogSoftmax", logits, **axis), rest)
        apart = self._add("Mul", self._add("LogSoftmax", lowered, **axis), likely)
        return self._add("Add", apart, self._add("Mul", plain, unlikely))

    def _table(self, name: str) -> TensorProto | None:
        node = self.makers.get(name)
        if node and get_operator(node) == "Identity":
            return self._table(node.input[0])
        if node and get_operator(node) == "Constant":
            return node.attribute[0].t
        return self._stored.get(name)

    def _widened(self, value: str, count: int) -> str:
        opset = next(x.version for x in self.model.opset_import if x.domain in ("", "ai.onnx"))
        axes = list(range(-count, 0))
        if not axes:
            return value
        if opset < _AXES_AS_INPUT:
            return self._add("Unsqueeze", value, axes=axes)
        return self._add("Unsqueeze", value, np.array(axes, np.int64))

    def _add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        return self._copy(helper.make_node(operator, [], [""], **attributes), inputs).output[0]

    def _constant(self, value: Any) -> str:
        array = np.array(value, np.float32) if isinstance(value, float) else value
        return self._add("Constant", value=numpy_helper.from_array(array))

    def _copy(self, node: NodeProto, inputs: Sequence[str]) -> NodeProto:
        outputs = [f"probe/{next(self._numbers)}" for _ in node.output]
        return self.model.graph.node.add(
            op_type=node.op_type,
            domain=node.domain,
            attribute=node.attribute,
            input=inputs,
            output=outputs,
        )


class Probed:
    """A graph source with `gate/<input>` for each of `Variant.probe`, and `odds/<output>`."""

    def __init__(self, source: GraphSource) -> None:
        self._source = source
        self.signature, self.activations = source.signature, source.activations
        self.private = source.private

    def graph(self, variant: Variant) -> Graph:
        graph = self._source.graph(variant)
        wiring = Wiring(graph, self.signature)
        if variant.probe:
            wiring.gate(variant.probe)
        seeded = (name for name, _ in (variant.backward.epsilons if variant.backward else ()))
        odds = {
            name: wiring.log_odds(graph.outputs[name.removeprefix(ODDS)])
            for name in seeded
            if name not in graph.outputs
        }
        return replace(
            graph,
            model=wiring.serialized(set(odds.values()) - set(graph.outputs.values())),
            outputs={**graph.outputs, **odds},
            taps={**graph.taps, **{GATE + name: GATE + name for name in variant.probe or ()}},
        )
