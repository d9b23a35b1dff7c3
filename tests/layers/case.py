"""One row of the tables: a small network, the shapes that it takes and the masks to try."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import ndserve
from ndserve.layers import Input, Layer
from tests import reference

from .drawing import ROWS, Axis, draw_mask, draw_sizes, draw_weights, normal


@dataclass(frozen=True)
class Case:
    """Made by `stack` or `graph`. Shapes leave out the batch axis, and hold Axes and numbers."""

    name: str
    shapes: Mapping[str, tuple]
    # Each entry is one request: the shape of the mask of each input that has one.
    masks: Sequence[Mapping[str, tuple]]
    values: Callable = normal
    rows: Axis = ROWS
    tolerance: float = 1e-5
    layers: Sequence[Layer] = ()
    wire: Callable | None = None

    @property
    def axes(self):
        sizes = (size for shape in self.shapes.values() for size in shape)
        return list(dict.fromkeys(size for size in sizes if isinstance(size, Axis)))

    @property
    def all_layers(self):
        if self.wire is None:
            return self.layers
        return [call.layer for call in reference.named_calls(self._wired(self.shapes)[1])]

    def random(self):
        """Seeded by the name, so that a new row changes no other."""
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def draw_sizes(self, random, earlier=None):
        return draw_sizes(random, [self.rows, *self.axes], earlier)

    def draw_network(self, random, sizes, *, free):
        declared = {axis: None if free and axis.free else size for axis, size in sizes.items()}
        shapes = {name: _resolved(shape, declared) for name, shape in self.shapes.items()}
        if self.wire is None:
            network = ndserve.Network.stack(self.layers, shapes["input"])
        else:
            network = ndserve.Network(*self._wired(shapes))
        network.set_weights(draw_weights(random, network.weight_shapes))
        return network

    def draw_inputs(self, random, sizes):
        return {
            name: self.values(random, _resolved((self.rows, *shape), sizes)).astype(np.float32)
            for name, shape in self.shapes.items()
        }

    def draw_masks(self, random, sizes, shapes):
        # Rolled, so that the masks of two inputs differ in each row.
        return {
            f"{name}_mask": np.roll(draw_mask(random, _resolved((self.rows, *shape), sizes)), i, 0)
            for i, (name, shape) in enumerate(shapes.items())
        }

    def expected(self, weights, feeds):
        """The reference's outputs and activations, by name."""
        if self.wire is None:
            return reference.run_stack(self.layers, weights, feeds)
        return reference.run_graph(self._wired(self.shapes)[1], weights, feeds)

    def _wired(self, shapes):
        inputs = [Input(shape, name) for name, shape in shapes.items()]
        outputs = self.wire(*inputs)
        return inputs, outputs if isinstance(outputs, list) else [outputs]


def stack(layers, shape, *masks, **options):
    """One layer or a list of them, the input's shape, and the shape of each mask to try."""
    layers = layers if isinstance(layers, list) else [layers]
    axes = ",".join(str(getattr(size, "name", size)) for size in shape)
    name = f"{'>'.join(map(label, layers))}@{axes}"
    return Case(name, {"input": shape}, [{"input": m} for m in masks], layers=layers, **options)


def graph(name, wire, shapes, *masks, **options):
    """`wire` takes an Input for each of `shapes`, and returns the output or a list of them."""
    return Case(name, shapes, masks, wire=wire, **options)


def label(value):
    """Like repr, without the fields that are at their defaults."""
    if isinstance(value, tuple):
        return f"({','.join(map(label, value))})"
    if not dataclasses.is_dataclass(value):
        return str(value)
    given = [
        f"{field.name}={label(getattr(value, field.name))}"
        for field in dataclasses.fields(value)
        if label(getattr(value, field.name)).lower() != label(field.default).lower()
    ]
    return type(value).__name__ + (f"({','.join(given)})" if given else "")


def _resolved(shape, sizes):
    return tuple(sizes.get(size, size) for size in shape)
