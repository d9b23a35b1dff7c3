"""The models, each exported once so that every server runs the same file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ndserve import Network, layers

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Workload:
    name: str
    file: Path
    connections: int
    sample: Array
    expected: Array

    def is_right(self, answer: Array) -> bool:
        # Not exact, since the size of a batch changes the order of sums.
        return answer.shape == self.expected.shape and np.allclose(
            answer, self.expected, rtol=1e-4, atol=1e-6
        )


@dataclass(frozen=True)
class Recipe:
    layers: Callable[[], list[layers.Layer]]
    input_shape: tuple[int, ...]
    connections: int = 32


RECIPES = {
    "mlp": Recipe(
        lambda: [layers.Dense(256, activation="relu"), layers.Dense(10, activation="softmax")],
        (784,),
    ),
}


def make(name: str, folder: Path) -> Workload:
    recipe, file = RECIPES[name], folder / f"{name}.onnx"
    network = Network.stack(recipe.layers(), recipe.input_shape)
    network.randomize_weights()
    network.export(file)
    sample = np.random.default_rng(0).random((1, *recipe.input_shape), np.float32)
    session = ort.InferenceSession(file, providers=["CPUExecutionProvider"])
    [expected] = session.run(None, {"input": sample})
    return Workload(name, file, recipe.connections, sample, expected)
