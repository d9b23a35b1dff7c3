"""Finds the input shapes that a network can run.

A DL4J zip does not store them. So each rank is tried with every size left free, and the rules
that the layers then state are solved, by trying ranges of values at once. A size with one solution
is fixed, and the rest stay free.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from ndserve.core.card import FREE, Shape
from ndserve.core.errors import ModelError
from ndserve.core.source import Array
from ndserve.layers.tracing.builder import LayerError, Rule
from ndserve.layers.tracing.sizes import Size, evaluate
from ndserve.layers.tracing.topology import Topology, Trace, trace

_RANKS = (2, 3, 4, 5)
_MOST_GUESSES = 256
_MOST_KEPT = 8
_RANGES = (1 << 12, 1 << 20)
_BREADTHS = (16, 64, 512, None)
_MOST_DEAD_ENDS = 2000
_EXAMPLE_SIZE = 8


def resolve_inputs(topology: Topology, declared: Mapping[str, Shape]) -> Topology:
    """The same network, with each input's rank known and every size fixed that can be.

    Where other ranks run too, as they do before global pooling, those become its alternatives.
    """
    runnable: list[tuple[int, dict[str, Shape]]] = []
    errors: list[LayerError] = []
    for shapes in _guess_shapes(topology, declared):
        try:
            traced = trace(replace(topology, inputs=shapes))
            example_sizes(traced)
        except LayerError as error:
            # With its traceback it would keep its callers' frames, and so the model, in a cycle.
            errors.append(error.with_traceback(None))
            continue
        fixed = _find_fixed_sizes(traced)
        resolved = {
            name: (FREE, *(fixed.get(n, FREE) if isinstance(n, Size) else n for n in x.shape[1:]))
            for name, x in traced.feeds.items()
        }
        runnable.append((traced.builder.idle_preprocessors, resolved))
        if len(runnable) == _MOST_KEPT:
            break
    if not runnable:
        furthest = max(errors, key=lambda error: error.layers_passed)
        given = "the given input shape does not run" if declared else "no input runs this network"
        raise ModelError(f"{given}: {furthest}")
    # The rank that the network was built for is the one that gives its preprocessors work.
    first, *others = (shapes for _, shapes in sorted(runnable, key=lambda entry: entry[0]))
    return replace(topology, inputs=first, alternatives=tuple(others))


def input_forms(topology: Topology, name: str) -> tuple[Shape, ...]:
    """The interchangeable shapes that every layer that reads an input accepts."""
    first, *others = [node.layer.input_forms() for node in topology.readers(name)] or [()]
    return tuple(form for form in first if all(form in forms for forms in others))


def _guess_shapes(topology: Topology, declared: Mapping[str, Shape]) -> list[dict[str, Shape]]:
    stated = {name: (FREE, *declared[name][1:]) for name in topology.inputs if name in declared}
    if all(topology.inputs.values()):
        known = [shapes | stated for shapes in (topology.inputs, *topology.alternatives)]
        guesses = [tuple(shapes.values()) for shapes in known]
    else:
        choices = [
            [stated[n]] if n in stated else _list_candidates(topology, n) for n in topology.inputs
        ]
        # Inputs that meet in a vertex nearly always share a rank, so those guesses go first.
        alike = [tuple(s for shapes in choices for s in shapes if len(s) == r) for r in _RANKS]
        guesses = [shapes for shapes in alike if len(shapes) == len(choices)]
        guesses += islice(product(*choices), _MOST_GUESSES)
    return [dict(zip(topology.inputs, shapes, strict=True)) for shapes in dict.fromkeys(guesses)]


def _list_candidates(topology: Topology, name: str) -> list[Shape]:
    if forms := input_forms(topology, name):
        return [forms[0]]
    shapes = [(FREE,) * rank for rank in _RANKS]
    if len(topology.inputs) == 1:
        return shapes
    # Narrow each input's rank by the layers that it alone feeds, before combining the inputs.
    own, reached = [], {name}
    for node in topology.downstream(name):
        if reached.issuperset(node.inputs):
            own.append(node)
            reached.add(node.name)

    def layers_passed(shape: Shape) -> int:
        try:
            trace(Topology({name: shape}, tuple(own), {}, topology.dl4j))
        except LayerError as error:
            return error.layers_passed
        return len(own)

    depths = [layers_passed(shape) for shape in shapes]
    return [shape for shape, depth in zip(shapes, depths, strict=True) if depth == max(depths)]


def example_sizes(traced: Trace) -> dict[Size, Any]:
    """A value for each free axis that satisfies every rule, or a LayerError."""
    rules = list(traced.builder.rules.values())
    options = _options(traced, rules)
    chosen: dict[Size, Any] = {}
    for axes in _linked_groups(options, rules):
        shared = [rule for rule in rules if rule.condition.axes <= set(axes)]
        chosen |= _solve(axes, options, shared, traced.builder.batch)
    return chosen


def _find_fixed_sizes(traced: Trace) -> dict[Size, int]:
    """The axes that have only one possible size."""
    rules = list(traced.builder.rules.values())
    options = _options(traced, rules)
    fixed: dict[Size, int] = {}
    # Fixing one axis can settle another that shares a rule with it.
    progress = True
    while progress:
        progress = False
        for axis in options.keys() - fixed.keys():
            due = [rule for rule in rules if rule.condition.axes - fixed.keys() == {axis}]
            values = _filter(axis, options[axis], due, fixed)
            if len(values) == 1:
                fixed[axis], progress = int(values[0]), True
    return fixed


def _options(traced: Trace, rules: list[Rule]) -> dict[Size, Array]:
    sizes = (size for x in traced.feeds.values() for size in x.shape if isinstance(size, Size))
    return {axis: _own_solutions(axis, rules) for axis in dict.fromkeys(sizes)}


def _own_solutions(axis: Size, rules: list[Rule]) -> Array:
    """The values of one axis that satisfy the rules that involve no other."""
    own = [rule for rule in rules if rule.condition.axes == {axis}]
    stated = [
        item
        for rule in own
        if rule.condition.op == "Equal" and axis in rule.condition.arguments
        for item in rule.condition.arguments
        if isinstance(item, int)
    ]
    for candidates in [np.array(stated[:1])] if stated else (np.arange(1, top) for top in _RANGES):
        values = _filter(axis, candidates, own, {})
        if len(values) and (stated or values[0] < candidates[-1] // 2):
            return values
    # Blame the first rule that leaves nothing, with a value that the earlier ones allowed.
    for rule in own:
        example, candidates = int(candidates[0]), _filter(axis, candidates, [rule], {})
        if not len(candidates):
            raise LayerError(rule.explain({axis: example}))
    return candidates


def _linked_groups(options: Mapping[Size, Array], rules: list[Rule]) -> Iterator[list[Size]]:
    """Axes that share rules, with the most constrained first, since it narrows the others."""
    groups = {axis: frozenset([axis]) for axis in options}
    for rule in rules:
        joined = frozenset[Size]().union(*(groups[axis] for axis in rule.condition.axes))
        groups |= dict.fromkeys(joined, joined)
    for group in dict.fromkeys(groups.values()):
        yield sorted((axis for axis in options if axis in group), key=lambda a: len(options[a]))


def _solve(
    axes: list[Size], options: Mapping[Size, Array], rules: list[Rule], batch: Size
) -> dict[Size, int]:
    def order_values(axis: Size, breadth: int | None) -> Array:
        # The last axis is solved for all its values at once, so it needs no limit.
        values = options[axis][: None if axis == axes[-1] else breadth]
        return values if axis == batch else np.roll(values, -np.searchsorted(values, _EXAMPLE_SIZE))

    for breadth in _BREADTHS:
        narrowed = {axis: order_values(axis, breadth) for axis in axes}
        for found in islice(_search(axes, narrowed, rules, {}), _MOST_DEAD_ENDS):
            if found is not None:
                return found
    known = {axis: int(order_values(axis, None)[0]) for axis in axes}
    raise LayerError(next(r for r in rules if not evaluate(r.condition, known)).explain(known))


def _search(
    axes: Sequence[Size], options: Mapping[Size, Array], rules: list[Rule], chosen: dict[Size, int]
) -> Iterator[dict[Size, int] | None]:
    """Depth-first search. It yields None at each dead end, so that the caller can bound it."""
    if not axes:
        yield chosen
        return
    axis, *rest = axes
    due = [rule for rule in rules if rule.condition.axes - chosen.keys() == {axis}]
    for value in _filter(axis, options[axis], due, chosen):
        yield from _search(rest, options, rules, {**chosen, axis: int(value)})
    yield None


def _filter(axis: Size, values: Array, rules: list[Rule], chosen: Mapping[Size, int]) -> Array:
    known: dict[Size, Any] = {**chosen, axis: values}
    allowed = np.ones(len(values), bool)
    with np.errstate(divide="ignore"):
        for rule in rules:
            allowed &= np.asarray(evaluate(rule.condition, known), bool)
    return values[allowed]
