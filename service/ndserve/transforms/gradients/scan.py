"""The rule for Scan: another Scan, which runs the steps in the opposite order.

Only each step's states are kept. The backward step computes the forward one again from them, so
memory is linear in the number of steps, whatever a step looks at.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

from onnx import GraphProto, NodeProto, helper

from ndserve.transforms.builder import Scope, Tape, Value, declare, read_scope
from ndserve.transforms.graphs import list_captures, read_attributes, set_nodes

Sweep = Callable[
    [Sequence[NodeProto], Scope, Sequence[tuple[str, Value]], Collection[str]], dict[str, Value]
]
# An order is the axis that a sequence lies along, and 1 if it is taken from the end.
Order = tuple[int, int]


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


def differentiate_scan(
    node: NodeProto,
    outer: Scope,
    arriving: Sequence[Value | None],
    active: set[str],
    sweep: Sweep,
) -> Iterator[tuple[str, Value]]:
    attributes = read_attributes(node)
    body: GraphProto = deepcopy(attributes["body"])
    operands = [outer[name] for name in node.input]
    tape, n = operands[0].tape, len(operands) - attributes["num_scan_inputs"]
    scope = read_scope(body, tape, outer)
    inner, ends = [scope[x.name] for x in body.input], [y.name for y in body.output]

    def reverse_orders(side: str, count: int) -> list[Order]:
        axes = attributes.get(f"scan_{side}_axes", [0] * count)
        directions = attributes.get(f"scan_{side}_directions", [0] * count)
        return [(axis, 1 - way) for axis, way in zip(axes, directions, strict=True)]

    def make_slot(like: Value) -> Value:
        return replace(like, name=tape.make_name(), constant=None)

    given = list(zip(operands[n:], inner[n:], reverse_orders("input", len(inner) - n), strict=True))
    history = zip(_keep_states(node, inner[:n]), inner, strict=False)
    sequences = [*given, *((kept, state, (0, 1)) for kept, state in history)]
    carried = {i: make_slot(inner[i]) for i in range(n) if not inner[i].is_whole}
    seeds = [(ends[i], gradient) for i, gradient in carried.items()]
    for g, end, order in zip(
        arriving[n:], ends[n:], reverse_orders("output", len(ends) - n), strict=True
    ):
        if g:
            sequences.append((g, make_slot(scope[end]), order))
            seeds.append((end, sequences[-1][1]))

    shared = [name for name in list_captures(body) if name in active]
    varying = [item for item in given if item[0].name in active]
    wrt = [*(inner[i].name for i in carried), *shared, *(step.name for _, step, _ in varying)]
    owner = tape.owner
    with tape.record(*body.node) as nodes:
        for tensor in body.initializer:
            tape.add("Constant", [], [tensor.name], value=tensor)
        found = sweep(body.node, scope, seeds, wrt)
        tape.owner = owner
        updates = [found.get(inner[i].name) or g.zeros() for i, g in carried.items()]
        totals = {name: make_slot(outer[name]) for name in shared if name in found}
        updates += [total + found[name] for name, total in totals.items()]
    starts = [arriving[i] or operands[i].zeros() for i in carried]
    starts += [outer[name].zeros() for name in totals]
    states = list(zip(starts, [*carried.values(), *totals.values()], updates, strict=True))
    varying = [item for item in varying if item[1].name in found]
    names = [*(operands[i].name for i in carried), *totals, *(x.name for x, _, _ in varying)]
    if names:
        results = [(found[step.name], order) for _, step, order in varying]
        yield from zip(names, add_scan(tape, nodes, states, sequences, results), strict=True)


def _keep_states(node: NodeProto, states: Sequence[Value]) -> list[Value]:
    """Make the forward Scan also stack the states that each step starts from."""
    [body] = (item.g for item in node.attribute if item.name == "body")
    kept = []
    for state in states:
        with state.tape.record() as copies:
            body.output.append(declare(state.apply("Identity")))
        body.node.extend(copies)
        kept.append(Value(state.tape, state.tape.make_name(), state.dtype))
        node.output.append(kept[-1].name)
        for item in node.attribute:
            if item.name in ("scan_output_axes", "scan_output_directions"):
                item.ints.append(0)
    return kept
