"""Finds the input shapes that a network can run.

A DL4J zip does not store them. So each rank is tried with every size left free, and the rules
that the layers then state are solved: a size with one solution is fixed, and the rest stay free.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice, product

from ndserve.core.card import FREE, Shape
from ndserve.core.errors import ModelError
from ndserve.layers.tracing.builder import LayerError
from ndserve.layers.tracing.sizes import Size
from ndserve.layers.tracing.solver import example_sizes, fixed_sizes
from ndserve.layers.tracing.topology import Topology, trace

_RANKS = (2, 3, 4, 5)
_MOST_GUESSES = 256
_MOST_KEPT = 8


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
            errors.append(error)
            continue
        fixed = fixed_sizes(traced)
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
