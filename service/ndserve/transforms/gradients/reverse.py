"""The reverse sweep: from gradients at some values of a graph to those at earlier ones."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from onnx import GraphProto, NodeProto

from ndserve.core.errors import InputError, quoted
from ndserve.transforms.builder import Scope, Unsupported, Value, declare, read_scope
from ndserve.transforms.gradients import cells
from ndserve.transforms.gradients.rules import RULES
from ndserve.transforms.graphs import get_operator, list_captures, list_reads, read_attributes

# The results of these operators stay as they are under a small change of any input.
_FLAT = frozenset(
    """ArgMax ArgMin Ceil Equal EyeLike Floor Greater GreaterOrEqual Hardmax IsInf IsNaN Less
    LessOrEqual NonMaxSuppression NonZero Round Shape Sign Size""".split()
)
# For these operators, the same holds for the results that are not floats.
_FLAT_UNLESS_FLOAT = frozenset(["Cast", "CastLike", "Dropout", "MaxPool", "Scan", "TopK"])


def sweep(
    nodes: Sequence[NodeProto],
    scope: Scope,
    seeds: Sequence[tuple[str, Value]],
    wrt: Collection[str],
) -> dict[str, Value]:
    """The gradient of each of `wrt` that the seeds depend on. `nodes` are in running order."""
    active = _find_dependents(wrt, nodes, scope)
    gradients: dict[str, Value] = {}

    def add(name: str, gradient: Value) -> None:
        if name in active:
            total = gradients[name] + gradient if name in gradients else gradient
            gradients[name] = replace(scope[name], name=total.name, constant=None)

    for name, seed in seeds:
        add(name, seed)
    for node in reversed(nodes):
        if gradients.keys().isdisjoint(node.output) or not _passes_on(node, active):
            continue
        try:
            for name, gradient in list(_apply_rule(node, scope, gradients, active)):
                add(name, gradient)
        except Unsupported as error:
            where = quoted(node.name or node.output[0])
            raise InputError(
                f"there is no gradient through {where}: "
                f"its operator {quoted(get_operator(node))} {error}"
            ) from None
    return {name: gradients[name] for name in wrt if name in gradients}


def _passes_on(node: NodeProto, active: set[str]) -> bool:
    return get_operator(node) not in _FLAT and not active.isdisjoint(list_reads(node))


def _find_dependents(wrt: Collection[str], nodes: Sequence[NodeProto], scope: Scope) -> set[str]:
    """Integers count too, so that a quantized path is refused and not taken for a dead one."""
    active = set(wrt)
    for node in nodes:
        if _passes_on(node, active):
            any_type = get_operator(node) not in _FLAT_UNLESS_FLOAT
            active.update(y for y in node.output if y and (any_type or not scope[y].is_whole))
    return active


def _apply_rule(
    node: NodeProto, scope: Scope, gradients: Mapping[str, Value], active: set[str]
) -> Iterator[tuple[str, Value]]:
    op, arriving = get_operator(node), [gradients.get(name) for name in node.output]
    next(filter(None, arriving)).tape.owner = node.name or node.output[0]
    if op == "Scan":
        yield from _differentiate_scan(node, scope, arriving, active)
        return
    if op in cells.DEFAULT_FUNCTIONS:
        # Only a cell that could not become a Scan is left, and this call says why.
        cells.read_activations(node)
    if op not in RULES:
        raise Unsupported("has no rule")
    inputs = [scope[name] if name else None for name in node.input]
    results = RULES[op](arriving, [scope[y] for y in node.output], inputs, read_attributes(node))
    for index, name in enumerate(node.input):
        if name in active and index >= len(results):
            raise Unsupported(f"has no rule for its input {quoted(name)}")
        if name in active and (result := results[index]):
            yield name, result


def _differentiate_scan(
    node: NodeProto, outer: Scope, arriving: Sequence[Value | None], active: set[str]
) -> Iterator[tuple[str, Value]]:
    """The rule for Scan is another Scan, which runs the steps in the opposite order.

    Only each step's states are kept. The backward step computes the forward one again from them, so
    memory is linear in the number of steps, whatever a step looks at.
    """
    attributes = read_attributes(node)
    body: GraphProto = deepcopy(attributes["body"])
    operands = [outer[name] for name in node.input]
    tape, n = operands[0].tape, len(operands) - attributes["num_scan_inputs"]
    scope = read_scope(body, tape, outer)
    inner, ends = [scope[x.name] for x in body.input], [y.name for y in body.output]

    def reverse_orders(side: str, count: int) -> list[cells.Order]:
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
        yield from zip(names, cells.add_scan(tape, nodes, states, sequences, results), strict=True)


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
