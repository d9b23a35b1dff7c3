"""The models, each exported once so that every server runs the same file."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.programs.model import open_session
from ndserve import Network, layers
from ndserve.layers import activations

Array = NDArray[np.float32]
Feeds = dict[str, NDArray[Any]]
# ndserve states this bound for its rewrites, and the rounding of a batch stays well within it.
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Workload:
    name: str
    file: Path
    connections: int
    sample: Array
    expected: Array

    @property
    def is_large(self) -> bool:
        return self.sample.nbytes > 1 << 20

    def is_right(self, answer: Array) -> bool:
        return agrees(answer.ravel(), self.expected.ravel())


def agrees(answer: Array, expected: Array) -> bool:
    return measure_error(answer, expected) <= TOLERANCE


def measure_error(answer: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value."""
    if answer.shape != expected.shape or not np.isfinite(answer).all():
        return math.inf
    return float(np.abs(answer - expected).max() / np.abs(expected).max())


@dataclass(frozen=True)
class Recipe:
    layers: Callable[[], list[layers.Layer]]
    input_shape: tuple[int | None, ...]
    connections: int = 32
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Array] = field(default_factory=dict)

    def network(self) -> Network:
        network = Network.stack(self.layers(), self.input_shape)
        network.randomize_weights()
        network.set_weights(self.weights)
        return network


def _mlp() -> list[layers.Layer]:
    return [layers.Dense(256, activation="relu"), layers.Dense(10, activation="softmax")]


def _lenet() -> list[layers.Layer]:
    return [
        *(layers.Conv2D(20, 5, activation="relu"), layers.Pooling2D("max", 2)),
        *(layers.Conv2D(50, 5, activation="relu"), layers.Pooling2D("max", 2)),
        layers.Flatten(),
        layers.Dense(500, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]


def _tinyyolo() -> list[layers.Layer]:
    """Tiny YOLOv2 for the twenty classes of Pascal VOC."""
    stack: list[layers.Layer] = []
    for filters, stride in (
        (16, 2),
        (32, 2),
        (64, 2),
        (128, 2),
        (256, 2),
        (512, 1),
        *[(1024, 0)] * 2,
    ):
        stack += [
            layers.Conv2D(filters, 3, mode="same", has_bias=False),
            layers.BatchNormalization(),
            layers.ActivationLayer(activation=activations.LeakyReLU(alpha=0.1)),
        ]
        if stride:
            stack.append(layers.Pooling2D("max", 2, stride=stride, mode="same"))
    priors = ((1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52))
    return [*stack, layers.Conv2D(125, 1, name="head"), layers.Yolo2Output(priors)]


RECIPES = {
    "mlp": Recipe(_mlp, (784,)),
    "lenet": Recipe(_lenet, (1, 28, 28)),
    "bigtensor": Recipe(lambda: [layers.GlobalPooling("avg")], (3, 416, 416)),
    "tinyyolo": Recipe(
        _tinyyolo,
        (3, 416, 416),
        connections=4,
        settings={"image": {"channels": "rgb", "range": [0, 1]}},
        # As in a trained detector, few of the boxes are confident.
        weights={"head/b": np.where(np.arange(125) % 25 == 4, np.float32(-2.5), np.float32(0))},
    ),
}


def make(name: str, folder: Path) -> Workload:
    recipe, file = RECIPES[name], folder / f"{name}.onnx"
    recipe.network().export(file, recipe.settings)
    return with_random_sample(file, (1, *recipe.input_shape), recipe.connections)


def with_random_sample(file: Path, shape: tuple[int, ...], connections: int = 1) -> Workload:
    sample = np.random.default_rng(0).random(shape, np.float32)
    [expected] = open_session(file).run(None, {"input": sample})
    return Workload(file.stem, file, connections, sample, expected)
