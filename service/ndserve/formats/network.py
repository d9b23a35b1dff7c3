"""A network written in Python: layers, weights by name, and export."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ndserve.core.card import Shape
from ndserve.core.errors import ModelError, listed, unknown
from ndserve.core.scaling import Scalings
from ndserve.core.settings import parse_settings
from ndserve.core.source import Array
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.normalizer_choice import NormalizerChoice
from ndserve.layers.tracing.layer import Call, Input, Layer
from ndserve.layers.tracing.layer_source import LayerSource
from ndserve.layers.tracing.shapes import resolve_inputs
from ndserve.layers.tracing.solver import example_sizes
from ndserve.layers.tracing.topology import Node, Topology, stack_topology, trace


class Network:
    """A graph of layers, from Inputs to the results of calling layers on them.

    Sizes are inferred and checked at once. Set the weights, then export it or `ndserve.load` it.
    """

    def __init__(self, inputs: Input | Sequence[Input], outputs: Call | Sequence[Call]) -> None:
        self._start(_build_topology(_wrap_in_list(inputs), _wrap_in_list(outputs)))

    @classmethod
    def stack(cls, layers: Sequence[Layer], input_shape: Sequence[int | None]) -> Self:
        """Layers in a row. `input_shape` leaves out the batch axis; None is a free size."""
        if not layers or not all(isinstance(layer, Layer) for layer in layers):
            raise ModelError("a stack needs a list of one or more layers")
        named = [(layer.name or f"layer{index}", layer) for index, layer in enumerate(layers)]
        network = cls.__new__(cls)
        network._start(stack_topology(Input(input_shape).batched_shape, named))
        return network

    def _start(self, topology: Topology) -> None:
        _refuse_repeats("layer", [node.name for node in topology.nodes])
        traced = trace(topology)
        example_sizes(traced)
        parameters = traced.builder.parameters
        owners = {parameter.layer for parameter in parameters.values()}
        weighted = [id(node.layer) for node in topology.nodes if node.name in owners]
        if len(set(weighted)) < len(weighted):
            raise ModelError("a layer with weights is used twice, and weights cannot be shared")
        self._topology = topology
        self._shapes = {name: item.shape for name, item in parameters.items() if item.used}
        self._weights: dict[str, Array] = {}

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        """The shape of every weight, by its name `<layer>/<parameter>`."""
        return dict(self._shapes)

    def get_weights(self) -> dict[str, Array]:
        return {name: values.copy() for name, values in self._weights.items()}

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Set some or all of the weights. If one is wrong, none is set."""
        checked = {}
        for name, values in weights.items():
            if name not in self._shapes:
                raise ModelError(unknown("weight", name, self._shapes))
            array, shape = np.array(values, np.float32, order="C"), self._shapes[name]
            # DL4J gives its vectors as rows.
            if array.shape not in (shape, (1, *shape)):
                raise ModelError(
                    f"weight {name!r} has shape {list(array.shape)}; expected {list(shape)}"
                )
            checked[name] = array.reshape(shape)
        self._weights |= checked

    def randomize_weights(self, seed: int = 0) -> None:
        """Give every weight a random value of a workable scale, to try the network out."""
        random = np.random.default_rng(seed)
        for name, shape in self._shapes.items():
            spread = math.sqrt(3 * max(shape) / math.prod(shape)) if len(shape) > 1 else 0.5
            centre = 1.0 if name.endswith(("/var", "/gamma")) else 0.0
            self.set_weights({name: random.uniform(centre - spread, centre + spread, shape)})

    def export(self, path: str | PathLike[str], settings: Mapping[str, Any] | None = None) -> None:
        """Write an ONNX file. `settings` has the keys of model.toml, and is stored in the file."""
        make_blueprint(self, settings or {}).export(Path(path))


def make_blueprint(network: Network, settings: Mapping[str, Any]) -> Blueprint:
    if unset := [name for name in network._shapes if name not in network._weights]:
        raise ModelError(f"these weights are not set: {listed(unset)}; use set_weights")
    parsed = parse_settings(settings)
    topology = resolve_inputs(network._topology, parsed.input_shapes)
    source = LayerSource(topology, dict(network._weights))
    return Blueprint.of_layers(source, NormalizerChoice(Scalings(), parsed), "network")


def _wrap_in_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _refuse_repeats(kind: str, names: Sequence[str]) -> None:
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ModelError(f"each {kind} needs a name of its own, but {listed(repeated)} repeats")


def _build_topology(inputs: Sequence[Input], outputs: Sequence[Call]) -> Topology:
    well_formed = all(isinstance(x, Input) for x in inputs) and all(
        isinstance(y, Call) for y in outputs
    )
    if not (inputs and outputs and well_formed):
        raise ModelError(
            "a Network needs Inputs, and outputs that come from calling layers on them"
        )
    names: dict[Input | Call, str] = {x: x.name for x in inputs}
    nodes: list[Node] = []
    pending: list[Input | Call] = list(reversed(outputs))
    while pending:
        current = pending[-1]
        if current in names:
            pending.pop()
        elif isinstance(current, Input):
            raise ModelError(
                f"the outputs depend on the input {current.name!r}, which is not listed"
            )
        elif waiting := [x for x in current.inputs if x not in names]:
            pending.extend(reversed(waiting))
        else:
            names[current] = current.layer.name or f"layer{len(nodes)}"
            nodes.append(
                Node(names[current], current.layer, tuple(names[x] for x in current.inputs))
            )
    _refuse_repeats("input and layer", list(names.values()))
    shapes = {x.name: x.batched_shape for x in inputs}
    return Topology(shapes, tuple(nodes), {names[y]: names[y] for y in outputs})
