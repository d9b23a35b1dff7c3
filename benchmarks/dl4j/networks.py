"""The zips that both sides run. The tests' oracle has DL4J build them, once."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.bench import say
from benchmarks.environments import HOME
from benchmarks.workloads import Array
from tests.oracle import parameters
from tests.oracle.jvm import LATEST, Jvm
from tests.oracle.recipe import Recipe, built, new
from tests.oracle.zoo import ARCHITECTURES, zoo_specs


@dataclass(frozen=True)
class Dl4jNetwork:
    name: str
    shape: tuple[int, ...]
    kind: str
    # None for an architecture of DL4J's zoo.
    recipe: Recipe | None = None

    @property
    def sample(self) -> Array:
        return np.random.default_rng(0).standard_normal(self.shape, np.float32)

    def zip(self) -> Path:
        file = HOME / "dl4j" / LATEST / f"{self.name}.zip"
        if not file.exists():
            say(f"DL4J is building {self.name}")
            file.parent.mkdir(parents=True, exist_ok=True)
            self._build(unfinished := file.with_suffix(".part"))
            unfinished.rename(file)
        return file

    def _build(self, file: Path) -> None:
        random = np.random.default_rng(0)
        with Jvm(LATEST, heap="6g") as jvm:
            java = jvm.make(self.recipe or next(zoo_specs([self.name]))[1].network)
            # With DL4J's initial weights a deep network saturates, and any answer would agree.
            parameters.fill(java, random)
            parameters.calibrate(java, {"input": self.sample}, random)
            jvm.call("ModelSerializer", "writeModel", java, file, False)


def _bidirectional_graph() -> Recipe:
    """The architecture of SyntheticBidirectionalRNNGraph, from DL4J's regression tests."""
    graph = new("NeuralNetConfiguration$Builder").then("graphBuilder").having(addInputs=["input"])
    for cell in "LSTM", "SimpleRnn":
        layer = new("Bidirectional", "CONCAT", built(cell, nIn=10, nOut=16, activation="RELU"))
        graph = graph.then("addLayer", cell, layer, ["input"])
    graph = (
        graph.then("addVertex", "concat", new("MergeVertex"), ["LSTM", "SimpleRnn"])
        .then("addLayer", "pooling", built("GlobalPoolingLayer", poolingType="MAX"), ["concat"])
        .then("addLayer", "out", built("OutputLayer", nIn=64, nOut=3), ["pooling"])
    )
    return new("ComputationGraph", graph.having(setOutputs=["out"]).then("build")).then("init")


def _graves_lstm() -> Recipe:
    """DL4J's character model."""
    stack = new("NeuralNetConfiguration$Builder").then("list")
    for index, width in enumerate((77, 200)):
        layer = built("GravesLSTM", nIn=width, nOut=200, activation="TANH")
        stack = stack.then("layer", index, layer)
    stack = stack.then("layer", 2, built("RnnOutputLayer", nIn=200, nOut=77))
    return new("MultiLayerNetwork", stack.then("build")).then("init")


ZOO = {
    name: Dl4jNetwork(name, (1, *ARCHITECTURES[name][1:]), "graph")
    for name in ("TinyYOLO", "YOLO2", "VGG16", "ResNet50")
}
# The recurrent ones come first, since their many small operations warm the JVM soonest.
NETWORKS = [
    Dl4jNetwork("BidirectionalGraph", (1, 10, 10), "graph", _bidirectional_graph()),
    Dl4jNetwork("GravesLSTM", (1, 77, 50), "stack", _graves_lstm()),
    Dl4jNetwork("LeNet", (1, 784), "stack"),
    ZOO["TinyYOLO"],
    ZOO["ResNet50"],
]
