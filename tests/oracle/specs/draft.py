"""A network being drawn at random: its inputs, its nodes, and the shape at each point."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ..recipe import Recipe, new, static

T = TypeVar("T")

FLAT, SEQUENCE, IMAGE, VOLUME = RANKS = range(4)
_LAYOUTS = {SEQUENCE: ("NCW", "NWC"), IMAGE: ("NCHW", "NHWC"), VOLUME: ("NCDHW", "NDHWC")}


class Unfit(Exception):
    """A step cannot follow this tensor; another is drawn instead."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Tensor:
    source: str
    batch: int
    channels: int
    #: Sizes of the time or space axes.
    extent: tuple[int, ...] = ()
    channels_last: bool = False
    #: The number of time steps folded into the batch axis, or 0.
    folded_steps: int = 0
    #: Preprocessors that the next node must apply first.
    pending: tuple[Recipe, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.extent)

    @property
    def size(self) -> int:
        return self.channels * math.prod(self.extent)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.channels_last:
            return (self.batch, *self.extent, self.channels)
        return (self.batch, self.channels, *self.extent)

    @property
    def layout(self) -> str:
        return _LAYOUTS[self.rank][self.channels_last]

    @property
    def layout_option(self) -> str | None:
        """The layout, unless it is the default: releases before beta7 have no such option."""
        return self.layout if self.channels_last else None

    @property
    def layout_arguments(self) -> list[str]:
        return [self.layout] if self.channels_last else []

    def input_type(self) -> Recipe:
        if self.rank == FLAT:
            return static("InputType", "feedForward", self.channels)
        if self.rank == SEQUENCE:
            sizes = (self.channels, *self.extent)
            return static("InputType", "recurrent", *sizes, *self.layout_arguments)
        sizes = (*self.extent, self.channels)
        if self.rank == IMAGE:
            return static("InputType", "convolutional", *sizes, *self.layout_arguments)
        return static("InputType", "convolutional3D", self.layout, *sizes)


@dataclass
class Input:
    tensor: Tensor
    input_type: Recipe
    data: np.ndarray
    mask: np.ndarray | None = None
    holds_indices: bool = False


@dataclass
class Node:
    name: str
    recipe: Recipe
    sources: list[str]
    result: Tensor
    is_layer: bool
    preprocessor: Recipe | None = None


@dataclass
class Draft:
    rng: np.random.Generator
    batch: int
    #: Whether the builder gets input types, and so inserts preprocessors itself.
    typed: bool
    masked: bool
    inputs: list[Input] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.rng.integers(len(options))]

    def maybe(self, value: T, probability: float = 0.25) -> T | None:
        return value if self.chance(probability) else None

    def integer(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def integers(self, low: int, high: int, count: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def real(self, low: float, high: float) -> float:
        return round(float(self.rng.uniform(low, high)), 3)

    def width(self, x: Tensor) -> int:
        """A channel count unlike any size of `x`, so that swapped axes cannot go unseen."""
        widest = 7 if x.rank < IMAGE else 5
        return self.pick([n for n in range(2, widest + 1) if n not in x.shape] or [widest + 1])

    def new_input(self, like: Tensor) -> Tensor:
        tensor = replace(like, source=f"in{len(self.inputs)}", pending=())
        data = self.rng.standard_normal(tensor.shape).astype(np.float32)
        self.inputs.append(Input(tensor, tensor.input_type(), data, self._mask(tensor)))
        return tensor

    def layer(self, recipe: Recipe, *sources: Tensor, **changes: Any) -> Tensor:
        """Add a layer, whose result is its first source with `changes`."""
        if len(sources) > 1:
            sources = tuple(self.settle(source) for source in sources)
        node = self._add(recipe, sources, changes, is_layer=True)
        node.preprocessor = _composed(sources[0].pending)
        return node.result

    def vertex(self, recipe: Recipe, *sources: Tensor, **changes: Any) -> Tensor:
        settled = [self.settle(source) for source in sources]
        return self._add(recipe, settled, changes, is_layer=False).result

    def settle(self, x: Tensor) -> Tensor:
        """Apply what is pending in a vertex of its own."""
        if not x.pending:
            return x
        vertex = new("PreprocessorVertex", _composed(x.pending))
        return self._add(vertex, [x], {}, is_layer=False).result

    def convert(self, x: Tensor, preprocessor: Recipe, **changes: Any) -> Tensor:
        """Change the layout with a preprocessor that DL4J inserts itself, given input types."""
        left_to_dl4j = self.typed and not x.pending
        pending = () if left_to_dl4j else (*x.pending, preprocessor)
        return replace(x, pending=pending, **changes)

    def attempt(self, step: Step, x: Tensor) -> Tensor | None:
        """Apply a step, or leave no trace of it."""
        inputs, nodes = len(self.inputs), len(self.nodes)
        try:
            return step(self, x)
        except Unfit:
            del self.inputs[inputs:], self.nodes[nodes:]
            return None

    def _add(
        self, recipe: Recipe, sources: Sequence[Tensor], changes: dict[str, Any], *, is_layer: bool
    ) -> Node:
        name = f"n{len(self.nodes)}"
        result = replace(sources[0], source=name, pending=(), **changes)
        require(all(1 <= size <= 16 for size in result.extent) and result.size <= 800)
        node = Node(name, recipe, [source.source for source in sources], result, is_layer)
        self.nodes.append(node)
        return node

    def _mask(self, x: Tensor) -> np.ndarray | None:
        if not self.masked or x.rank not in (SEQUENCE, IMAGE) or self.chance(0.1):
            return None
        if x.rank == SEQUENCE:
            return self._line_mask(x.batch, x.extent[0])
        rows = self._line_mask(x.batch, x.extent[0])[:, :, None]
        columns = self._line_mask(x.batch, x.extent[1])[:, None, :]
        mask = self.pick([rows, columns, rows * columns])
        return np.expand_dims(mask, 3 if x.channels_last else 1)

    def _line_mask(self, batch: int, length: int) -> np.ndarray:
        """Trailing padding or holes. Every row keeps a step, since DL4J divides by their number."""
        if self.chance(0.6):
            mask = np.arange(length) < self.rng.integers(1, length + 1, (batch, 1))
        else:
            mask = self.rng.random((batch, length)) < 0.6
            mask[np.arange(batch), self.rng.integers(length, size=batch)] = True
        return mask.astype(np.float32)


def _composed(preprocessors: tuple[Recipe, ...]) -> Recipe | None:
    if len(preprocessors) > 1:
        return new("ComposableInputPreProcessor", list(preprocessors))
    return preprocessors[0] if preprocessors else None


Step = Callable[[Draft, Tensor], Tensor]


@dataclass(frozen=True)
class Feature:
    """A step and the rank of tensor that it follows. Seeds take turns to feature each one."""

    step: Step
    rank: int
    #: Whether it may also be drawn to fill the space around another feature.
    filler: bool
    #: Whether it must come first, or last.
    first: bool
    last: bool

    @property
    def name(self) -> str:
        return f"{self.step.__name__}_{self.rank}d" if self.rank else self.step.__name__


FEATURES: list[Feature] = []


def feature(
    *ranks: int, filler: bool = True, first: bool = False, last: bool = False
) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        fills = filler and not first and not last
        FEATURES.extend(Feature(step, rank, fills, first, last) for rank in ranks)
        return step

    return register
