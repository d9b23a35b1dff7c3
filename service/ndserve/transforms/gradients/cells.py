"""ONNX's LSTM, GRU and RNN operators, written out as a Scan so that its rule covers them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from onnx import NodeProto, helper

from ndserve.core.errors import quoted
from ndserve.transforms.builder import INT64, Operand, Scope, Tape, Unsupported, Value, declare
from ndserve.transforms.gradients.rules.registry import make_refusal
from ndserve.transforms.graphs import read_attributes, set_nodes

_Function = Callable[[Value], Value]
# An order is the axis that a sequence lies along, and 1 if it is taken from the end.
Order = tuple[int, int]

DEFAULT_FUNCTIONS = {
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "RNN": ["Tanh"],
}
_DIRECTIONS = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}
_PLAIN_FUNCTIONS = ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")
_HONOURED = "activation_alpha activation_beta activations direction hidden_size linear_before_reset"


def read_activations(node: NodeProto) -> list[_Function]:
    """The activations of each direction in turn. Raises Unsupported for a form not covered."""
    attributes = read_attributes(node)
    for name, value in attributes.items():
        if name not in _HONOURED.split() and (value or name == "clip"):
            raise Unsupported(f"has the attribute {quoted(name)}, which no rule covers")
    count = len(_DIRECTIONS[attributes.get("direction", "forward")])
    usual = DEFAULT_FUNCTIONS[node.op_type] * count
    names = [name.lower() for name in attributes.get("activations", usual)][: len(usual)]
    alphas, betas = (attributes.get(f"activation_{name}", []) for name in ("alpha", "beta"))
    lines = list(zip(alphas, betas, strict=False))
    plain = {name.lower(): name for name in _PLAIN_FUNCTIONS}
    functions: list[_Function] = []
    for name in names:
        if name in plain:
            functions.append(partial(Value.apply, op=plain[name]))
        elif name in ("affine", "hardsigmoid") and lines:
            functions.append(partial(_apply_line, name == "hardsigmoid", *lines.pop(0)))
        else:
            raise make_refusal("activations", attributes["activations"])
    return functions


def _apply_line(clipped: bool, alpha: float, beta: float, x: Value) -> Value:
    return x.apply("HardSigmoid", alpha=alpha, beta=beta) if clipped else x * alpha + beta


def expand_to_scan(node: NodeProto, scope: Scope, tape: Tape) -> None:
    try:
        functions = read_activations(node)
    except Unsupported:
        # The node is refused only if a gradient has to pass through it.
        tape.nodes.append(node)
        return
    attributes, each = read_attributes(node), len(DEFAULT_FUNCTIONS[node.op_type])
    names = dict(zip("X W R B lengths h c P".split(), node.input, strict=False))
    operands = {key: scope[name] for key, name in names.items() if name}
    x, lengths, past_the_end = operands.pop("X"), operands.pop("lengths", None), None
    if lengths:
        lengths = lengths.cast(INT64).unsqueeze(1)
        past_the_end = x.tape.arange(x.size(0)).unsqueeze(1, 2).test("GreaterOrEqual", lengths)
        x = x.unless(past_the_end)

    directions = []
    for index, backwards in enumerate(_DIRECTIONS[attributes.get("direction", "forward")]):
        own = {k: v.apply("Gather", tape.constant(index, INT64)) for k, v in operands.items()}
        cell = _Cell(node.op_type, own, functions[index * each :], attributes)
        *finals, outputs = cell.run(x, past_the_end, backwards)
        if lengths:
            # onnxruntime gives zeros for an empty sequence, and not the state that it started in.
            finals = [final.unless(lengths.test("Equal", 0)) for final in finals]
        directions.append([outputs.unsqueeze(1), *(final.unsqueeze(0) for final in finals)])
    for index, (name, first, *rest) in enumerate(zip(node.output, *directions, strict=False)):
        if name:
            tape.alias(first.apply("Concat", *rest, axis=0 if index else 1), name)


def add_scan(
    tape: Tape,
    body: list[NodeProto],
    states: Sequence[tuple[Value, Value, Value]],
    sequences: Sequence[tuple[Value, Value, Order]],
    results: Sequence[tuple[Value, Order]],
) -> list[Value]:
    """Emit a Scan, and return its final states and then its stacked results.

    A state is its start, its name in the body and its update. A sequence is the whole, and its
    name in the body.
    """
    with tape.record(*body) as nodes:
        ends = [*(state[2] for state in states), *(result for result, _ in results)]
        outputs = [value.apply("Identity") for value in ends]
    graph = helper.make_graph(
        [], "step", [declare(x[1]) for x in (*states, *sequences)], list(map(declare, outputs))
    )
    set_nodes(graph, nodes)
    names = tape.add(
        "Scan",
        [x[0] for x in (*states, *sequences)],
        len(outputs),
        body=graph,
        num_scan_inputs=len(sequences),
        scan_input_axes=[axis for _, _, (axis, _) in sequences],
        scan_input_directions=[direction for _, _, (_, direction) in sequences],
        scan_output_axes=[axis for _, (axis, _) in results] or None,
        scan_output_directions=[direction for _, (_, direction) in results] or None,
    )
    return [Value(tape, name, y.dtype) for name, y in zip(names, outputs, strict=True)]


class _Cell:
    """One direction. Gates lie in ONNX's order: i, o, f, c for an LSTM and z, r, h for a GRU."""

    def __init__(
        self,
        op: str,
        operands: Mapping[str, Value],
        functions: list[_Function],
        attributes: Mapping[str, Any],
    ) -> None:
        self._step = {"LSTM": self._step_lstm, "GRU": self._step_gru, "RNN": self._step_rnn}[op]
        self._states = "hc" if op == "LSTM" else "h"
        self._operands, self._functions = operands, functions
        self._size = attributes["hidden_size"]
        self._resets_last = attributes.get("linear_before_reset", 0)
        self._recurrent = operands["R"].transpose(1, 0)
        self._biases: Sequence[Operand] = _split(operands["B"], 2) if "B" in operands else (0, 0)

    def run(self, x: Value, past_the_end: Value | None, backwards: int) -> list[Value]:
        """The final states, and then the outputs."""
        tape, order = x.tape, (0, backwards)
        projected = x @ self._operands["W"].transpose(1, 0) + self._biases[0]
        wholes = [projected, past_the_end] if past_the_end else [projected]
        starts = [self._operands.get(n) or x.full(0, x.size(1), self._size) for n in self._states]
        states, steps = (
            [Value(tape, tape.make_name(), v.dtype) for v in xs] for xs in (starts, wholes)
        )
        with tape.record() as body:
            updates = self._step(steps[0], *states)
            output = updates[0].unless(steps[1]) if past_the_end else updates[0]
            if past_the_end:
                updates = [a.unless(steps[1], b) for a, b in zip(updates, states, strict=True)]
        sequences = [(whole, step, order) for whole, step in zip(wholes, steps, strict=True)]
        carried = list(zip(starts, states, updates, strict=True))
        return add_scan(tape, body, carried, sequences, [(output, order)])

    def _project(self, h: Value) -> Value:
        return h @ self._recurrent + self._biases[1]

    def _step_rnn(self, z: Value, *states: Value) -> list[Value]:
        return [self._functions[0](z + self._project(states[0]))]

    def _step_gru(self, z: Value, *states: Value) -> list[Value]:
        [h], (gate, squash, *_) = states, self._functions
        fresh, carried = _split(z, 3), _split(self._project(h), 3)
        keep, reset = (gate(fresh[i] + carried[i]) for i in (0, 1))
        past = reset * carried[2] if self._resets_last else _split(self._project(reset * h), 3)[2]
        return [(1 - keep) * squash(fresh[2] + past) + keep * h]

    def _step_lstm(self, z: Value, *states: Value) -> list[Value]:
        (h, c), (gate, squash, finish, *_) = states, self._functions
        blocks = _split(z + self._project(h), 4)
        peepholes = _split(self._operands["P"], 3) if "P" in self._operands else None

        def open_gate(index: int, cell: Value) -> Value:
            return gate(blocks[index] + peepholes[index] * cell if peepholes else blocks[index])

        c = open_gate(2, c) * c + open_gate(0, c) * squash(blocks[3])
        return [open_gate(1, c) * finish(c), c]


def _split(x: Value, parts: int) -> list[Value]:
    names = x.tape.add("Split", [x], parts, axis=-1, num_outputs=parts)
    return [Value(x.tape, name, x.dtype) for name in names]
