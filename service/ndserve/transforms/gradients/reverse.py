"""The reverse sweep: from gradients at some values of a graph to those at earlier ones."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from onnx import NodeProto

from ndserve.core.errors import InputError, quoted
from ndserve.transforms.builder import Scope, Unsupported, Value
from ndserve.transforms.gradients import cells
from ndserve.transforms.gradients.rules import RULES
from ndserve.transforms.gradients.scan import differentiate_scan
from ndserve.transforms.graphs import get_operator, list_reads, read_attributes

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
        yield from differentiate_scan(node, scope, arriving, active, sweep)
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
