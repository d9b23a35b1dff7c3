"""Finds the input shapes that a network can run.

A DL4J zip does not store them. So each rank is tried with every size left free, and the rules
that the layers then state are solved: a size with one solution is fixed, and the rest stay free.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from ndserve.card import FREE, Shape
from ndserve.errors import ModelError
from ndserve.graph.builder import LayerError, Rule
from ndserve.graph.sizes import Size, evaluate
from ndserve.graph.topology import Topology, Trace, trace
from ndserve.source import Array

_RANKS = (2, 3, 4, 5)
_MOST_RANK_GUESSES = 256
_SEARCH_LIMITS = (1 << 12, 1 << 20)
_MOST_SEARCH_STEPS = 5000
_EXAMPLE_SIZE = 8


def resolve_inputs(topology: Topology, declared: Mapping[str, Shape]) -> Topology:
    """The same network, with each input's rank known and every size fixed that can be."""
    choices = [
        [(FREE, *declared[name][1:])] if name in declared else _candidates(topology, name)
        for name in topology.inputs
    ]
    # Inputs that only meet in a vertex nearly always share a rank, so those guesses go first.
    alike = ([shape for shapes in choices for shape in shapes if len(shape) == r] for r in _RANKS)
    guesses = [shapes for shapes in alike if len(shapes) == len(choices)]
    guesses += map(list, islice(product(*choices), _MOST_RANK_GUESSES))
    errors: list[tuple[int, ModelError]] = []
    for shapes in guesses:
        guess = replace(topology, inputs=dict(zip(topology.inputs, shapes, strict=True)))
        try:
            traced = trace(guess)
            example_sizes(traced)
        except LayerError as error:
            errors.append((_layers_passed(guess), error))
        else:
            return replace(guess, inputs=_fixed_shapes(traced))
    furthest = max(errors, key=lambda entry: entry[0])[1]
    given = "the shape in model.toml does not run" if declared else "no input can run this network"
    raise ModelError(f"{given}: {furthest}")


def input_forms(topology: Topology, name: str) -> tuple[Shape, ...]:
    """The interchangeable shapes that every layer that reads an input accepts."""
    first, *others = [node.layer.input_forms() for node in topology.readers(name)] or [()]
    return tuple(form for form in first if all(form in forms for forms in others))


def example_sizes(traced: Trace) -> dict[Size, Any]:
    """A value for each free axis that satisfies every rule, or a LayerError."""
    rules = list(traced.builder.rules.values())
    axes = _free_axes(traced)
    options = {axis: _solutions(axis, rules) for axis in axes}
    for axis, values in options.items():
        if axis != traced.builder.batch:
            options[axis] = np.roll(values, -np.searchsorted(values, _EXAMPLE_SIZE))
    shared = [rule for rule in rules if len(rule.condition.axes) > 1]
    # An axis with few options goes first, since it narrows the others most.
    order = sorted(axes, key=lambda axis: len(options[axis]))
    for chosen in islice(_assignments(order, options, shared, {}), _MOST_SEARCH_STEPS):
        if chosen is not None:
            return chosen
    known = {axis: int(values[0]) for axis, values in options.items()}
    broken = next(rule for rule in shared if not evaluate(rule.condition, known))
    raise LayerError(broken.explain(known))


def _assignments(
    axes: Sequence[Size], options: Mapping[Size, Array], rules: list[Rule], chosen: dict[Size, int]
) -> Iterator[dict[Size, int] | None]:
    """Depth-first search. It yields None at each dead end, so that the caller can bound it."""
    if not axes:
        yield chosen
        return
    axis, *rest = axes
    settled = {*chosen, axis}
    due = [rule for rule in rules if axis in rule.condition.axes and rule.condition.axes <= settled]
    values = _filtered(axis, options[axis], due, chosen)
    for value in values:
        yield from _assignments(rest, options, rules, {**chosen, axis: int(value)})
    yield None


def _filtered(axis: Size, values: Array, rules: list[Rule], chosen: Mapping[Size, int]) -> Array:
    known: dict[Size, Any] = {**chosen, axis: values}
    allowed = np.ones(len(values), bool)
    with np.errstate(divide="ignore"):
        for rule in rules:
            allowed &= evaluate(rule.condition, known)
    return values[allowed]


def _solutions(axis: Size, rules: list[Rule]) -> Array:
    """The values of one axis that satisfy the rules that involve no other."""
    own = [rule for rule in rules if rule.condition.axes == {axis}]
    stated = [
        item
        for rule in own
        if rule.condition.op == "Equal" and axis in rule.condition.arguments
        for item in rule.condition.arguments
        if isinstance(item, int)
    ]
    ranges = [np.array(stated[:1])] if stated else (np.arange(1, top) for top in _SEARCH_LIMITS)
    for candidates in ranges:
        values = _filtered(axis, candidates, own, {})
        if len(values) > 1 or (len(values) and (stated or values[0] < candidates[-1])):
            return values
    # Blame the first rule that leaves nothing, with a value that the earlier ones allowed.
    for rule in own:
        example, candidates = int(candidates[0]), _filtered(axis, candidates, [rule], {})
        if not len(candidates):
            raise LayerError(rule.explain({axis: example}))
    return candidates


def _free_axes(traced: Trace) -> list[Size]:
    sizes = (size for x in traced.feeds.values() for size in x.shape)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, Size)))


def _fixed_shapes(traced: Trace) -> dict[str, Shape]:
    rules = list(traced.builder.rules.values())
    options = {axis: _solutions(axis, rules) for axis in _free_axes(traced)}
    fixed = {axis: int(values[0]) for axis, values in options.items() if len(values) == 1}
    # Fixing one axis can settle another that shares a rule with it.
    progress = True
    while progress:
        progress = False
        for axis in options.keys() - fixed.keys():
            due = [rule for rule in rules if rule.condition.axes - fixed.keys() == {axis}]
            values = _filtered(axis, options[axis], due, fixed)
            if len(values) == 1:
                fixed[axis], progress = int(values[0]), True
    return {
        name: (FREE, *(fixed.get(d, FREE) if isinstance(d, Size) else d for d in x.shape[1:]))
        for name, x in traced.feeds.items()
    }


def _candidates(topology: Topology, name: str) -> list[Shape]:
    if topology.inputs[name]:
        return [topology.inputs[name]]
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
    depth = {s: _layers_passed(Topology({name: s}, tuple(own), {}, topology.dl4j)) for s in shapes}
    return [shape for shape in shapes if depth[shape] == max(depth.values())]


def _layers_passed(topology: Topology) -> int:
    try:
        trace(topology)
    except LayerError as error:
        return error.layers_passed
    return len(topology.nodes)
