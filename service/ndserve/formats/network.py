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
from ndserve.layers.tracing.layer import Call, Input, Layer, wrap_in_list
from ndserve.layers.tracing.layer_source import LayerSource
from ndserve.layers.tracing.shapes import example_sizes, resolve_inputs
from ndserve.layers.tracing.topology import Node, Topology, stack_topology, trace


class Network:
    """A graph of layers, from Inputs to the results of calling layers on them.

    Sizes are inferred and checked at once. Set the weights, then export it or `ndserve.load` it.

    Args:
        inputs: A `layers.Input`, or a list of them.
        outputs: The result of calling a layer, or a list of those. Each output has the name of
            its layer.

    Raises:
        ModelError: If sizes do not fit, a name repeats, or a layer with weights is used twice.

    Input shape:
        `(batch, *shape)` for each input, with the `shape` of its `Input`.

    Output shape:
        That of each output's layer, with the batch axis first.

    Example:
        >>> from ndserve import Network, layers, load
        >>> left, right = layers.Input((2,), name="left"), layers.Input((1,), name="right")
        >>> total = layers.Dense(1, name="total")(layers.Merge()([left, right]))
        >>> network = Network([left, right], total)
        >>> network.set_weights({"total/W": [[1], [1], [1]], "total/b": [0]})
        >>> load(network).predict({"left": [[1, 2]], "right": [[3]]})["total"].tolist()
        [[6.0]]
    """

    def __init__(self, inputs: Input | Sequence[Input], outputs: Call | Sequence[Call]) -> None:
        self._start(_build_topology(wrap_in_list(inputs), wrap_in_list(outputs)))

    @classmethod
    def stack(cls, layers: Sequence[Layer], input_shape: Sequence[int | None]) -> Self:
        """Make a network of layers in a row, with one input and one output.

        Args:
            layers: The layers, first to last. One with no name is `layer0`, `layer1` and so on,
                by its place.
            input_shape: The shape of one sample, with no batch axis. None is a free size.

        Returns:
            A network that takes `(batch, *input_shape)`, with no weights set.

        Example:
            >>> from ndserve import Network, layers
            >>> network = Network.stack([layers.Flatten(), layers.Dense(10)], (1, 28, 28))
            >>> network.weight_shapes["layer1/W"]
            (784, 10)
        """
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
        """The shape of every weight, by its name `<layer>/<parameter>`.

        Example:
            >>> from ndserve import Network, layers
            >>> network = Network.stack([layers.Dense(2, name="score")], input_shape=(3,))
            >>> network.weight_shapes
            {'score/W': (3, 2), 'score/b': (2,)}
        """
        return dict(self._shapes)

    def get_weights(self) -> dict[str, Array]:
        """Copy the weights that are set.

        Returns:
            A float32 array for each of them, with its name and shape in `weight_shapes`.

        Example:
            >>> from ndserve import Network, layers
            >>> network = Network.stack([layers.Dense(2, name="score")], input_shape=(3,))
            >>> network.set_weights({"score/b": [1, 2]})
            >>> network.get_weights()
            {'score/b': array([1., 2.], dtype=float32)}
        """
        return {name: values.copy() for name, values in self._weights.items()}

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Set some or all of the weights. If one is wrong, none is set.

        Args:
            weights: Arrays by name, which are copied as float32. Each has its shape in
                `weight_shapes`, or that shape after an axis of size 1.

        Raises:
            ModelError: If a name is unknown or a shape is wrong.

        Example:
            >>> from ndserve import Network, layers
            >>> network = Network.stack([layers.Dense(2, name="score")], input_shape=(3,))
            >>> network.set_weights({"score/W": [[1, 0], [0, 1], [1, 1]], "score/b": [0, 0]})
        """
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
        """Give every weight a random value of a workable scale, to try the network out.

        Args:
            seed: The same seed gives the same weights.

        Example:
            >>> from ndserve import Network, layers
            >>> network = Network.stack([layers.Dense(2, name="score")], input_shape=(3,))
            >>> network.randomize_weights(seed=1)
            >>> network.get_weights()["score/W"].shape
            (3, 2)
        """
        random = np.random.default_rng(seed)
        for name, shape in self._shapes.items():
            spread = math.sqrt(3 * max(shape) / math.prod(shape)) if len(shape) > 1 else 0.5
            centre = 1.0 if name.endswith(("/var", "/gamma")) else 0.0
            self.set_weights({name: random.uniform(centre - spread, centre + spread, shape)})

    def export(
        self,
        path: str | PathLike[str],
        settings: Mapping[str, Any] | None = None,
        *,
        masks: bool = False,
        state: bool = False,
    ) -> None:
        """Write an ONNX file, which any ONNX runtime can run and ndserve loads with its layers.

        Args:
            path: The file to write, in a folder that exists. An older file is replaced.
            settings: A mapping with the keys of model.toml. It is stored in the file.
            masks: Whether the graph needs `<input>_mask` for each input whose mask matters.
            state: Whether it needs `state/<layer>/<name>`, and gives `next_state/<layer>/<name>`.
                In ndserve, masks and state stay optional either way.

        Raises:
            ModelError: If a weight is not set, the settings do not fit the network, or it has no
                masks or state to take.

        Example:
            >>> from ndserve import Network, layers
            >>> network = Network.stack([layers.Dense(2, name="score")], input_shape=(3,))
            >>> network.randomize_weights()
            >>> network.export("score.onnx", settings={"labels": ["no", "yes"]})
        """
        make_blueprint(self, settings or {}).export(Path(path), masks=masks, state=state)


def make_blueprint(network: Network, settings: Mapping[str, Any]) -> Blueprint:
    if unset := [name for name in network._shapes if name not in network._weights]:
        raise ModelError(f"these weights are not set: {listed(unset)}; use set_weights")
    parsed = parse_settings(settings)
    topology = resolve_inputs(network._topology, parsed.input_shapes)
    source = LayerSource(topology, dict(network._weights))
    return Blueprint.of_layers(source, NormalizerChoice(Scalings(), parsed), "network")


def _refuse_repeats(kind: str, names: Sequence[str]) -> None:
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ModelError(f"each {kind} needs a name of its own, but {listed(repeated)} repeats")


def _build_topology(inputs: Sequence[Input], outputs: Sequence[Call]) -> Topology:
    are_inputs = inputs and all(isinstance(x, Input) for x in inputs)
    if not (are_inputs and outputs and all(isinstance(y, Call) for y in outputs)):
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
            names[current] = name = current.layer.name or f"layer{len(nodes)}"
            nodes.append(Node(name, current.layer, tuple(names[x] for x in current.inputs)))
    _refuse_repeats("input and layer", list(names.values()))
    shapes = {x.name: x.batched_shape for x in inputs}
    return Topology(shapes, tuple(nodes), {names[y]: names[y] for y in outputs})
