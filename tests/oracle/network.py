"""A saved zip reloaded by DL4J, behind one interface for stacks, graphs and all releases."""

from __future__ import annotations

import abc
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .jvm import OLDEST, JavaObject, Jvm
from .recipe import static

Arrays = dict[str, np.ndarray]
Shape = list[int]


def saved_configuration(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        return archive.read("configuration.json").decode()


def is_graph(java: JavaObject) -> bool:
    return java.getClass().getSimpleName() == "ComputationGraph"


def reload(
    jvm: Jvm, path: Path, weights: str, *, workspaces: bool = False, computing_in: str = ""
) -> Network:
    """Restore a network, by default computing in float32.

    Workspaces only recycle memory, but with them DL4J cannot stop at an inner layer, nor run some
    valid networks at all.
    """
    is_stack = "confs" in json.loads(saved_configuration(path))
    restore = "restoreMultiLayerNetwork" if is_stack else "restoreComputationGraph"
    java = jvm.call("ModelSerializer", restore, path, False)
    if (computing_in or weights != "float") and java.params():
        java = java.convertDataType(computing_in or "FLOAT")
    if not workspaces:
        configuration = java.getLayerWiseConfigurations() if is_stack else java.getConfiguration()
        configuration.setTrainingWorkspaceMode("NONE")
        configuration.setInferenceWorkspaceMode("NONE")
    return Stack(java) if is_stack else Graph(java)


class Network(abc.ABC):
    """Every call gets fresh copies of its arrays, since DL4J overwrites some in place."""

    inputs: list[str]
    outputs: list[str]
    layers: list[str]

    def __init__(self, java: JavaObject) -> None:
        self.java = java
        self.jvm = java.jvm
        #: 0.9.1 keeps masks in the network, and cannot stop at a given layer.
        self.is_legacy = self.jvm.release == OLDEST

    @abc.abstractmethod
    def last_layer(self) -> JavaObject: ...

    @abc.abstractmethod
    def output(self, inputs: Arrays, masks: Arrays) -> Arrays: ...

    @abc.abstractmethod
    def feed_forward(self, inputs: Arrays, masks: Arrays, *, train: bool = False) -> Arrays:
        """Every activation from a single pass, during which a layer may overwrite its input."""

    @abc.abstractmethod
    def activation(self, layer: str, inputs: Arrays, masks: Arrays) -> np.ndarray:
        """One activation, by the code that `output` runs."""

    @abc.abstractmethod
    def layer_by_layer(self, inputs: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        """Every activation from one pass, in which each layer gets a copy of its input."""

    @abc.abstractmethod
    def step(self, inputs: Arrays) -> Arrays: ...

    def masked_inputs(self, inputs: Arrays, masks: Arrays) -> list[tuple[str, Shape, Shape]]:
        """Each layer that is given a mask, with the shapes of its input and of that mask."""
        self._run_keeping_inputs(inputs, masks)
        layers = self.java.getLayers()
        found = [(x.getClass().getSimpleName(), x.input(), x.getMaskArray()) for x in layers]
        return [(name, x.shape(), mask.shape()) for name, x, mask in found if x and mask]

    @abc.abstractmethod
    def _run_keeping_inputs(self, inputs: Arrays, masks: Arrays) -> None: ...

    def _fetch(self, names: list[str], arrays: list[JavaObject]) -> Arrays:
        return {name: self.jvm.to_numpy(a) for name, a in zip(names, arrays, strict=True)}


class Stack(Network):
    def __init__(self, java: JavaObject) -> None:
        super().__init__(java)
        self.inputs, self.outputs = ["input"], ["output"]
        names = [layer.conf().getLayer().getLayerName() for layer in java.getLayers()]
        self.layers = [name or f"layer{index}" for index, name in enumerate(names)]

    def last_layer(self) -> JavaObject:
        return self.java.getLayers()[-1]

    def output(self, inputs: Arrays, masks: Arrays) -> Arrays:
        masking = (masks["input"], None) if masks else ()
        return self._fetch(self.outputs, [self.java.output(inputs["input"], False, *masking)])

    def feed_forward(self, inputs: Arrays, masks: Arrays, *, train: bool = False) -> Arrays:
        if masks:
            self.java.setInput(inputs["input"])
            self.java.setLayerMaskArrays(masks["input"], None)
        found = self._fetch(self.layers, self.java.feedForward(inputs["input"], train)[1:])
        self.java.clearLayerMaskArrays()
        return found

    def activation(self, layer: str, inputs: Arrays, masks: Arrays) -> np.ndarray:
        arguments = (self.layers.index(layer), inputs["input"], masks.get("input"), None, None)
        found = self.jvm.to_numpy(self.java.outputOfLayerDetached(False, "STANDARD", *arguments))
        self.java.clearLayerMaskArrays()
        return found

    def layer_by_layer(self, inputs: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        x, workspaces = inputs["input"], static("LayerWorkspaceMgr", "noWorkspaces")
        configuration, rows = self.java.getLayerWiseConfigurations(), len(x)
        for index, (name, layer) in enumerate(zip(self.layers, self.java.getLayers(), strict=True)):
            if preprocessor := configuration.getInputPreProcess(index):
                x = preprocessor.preProcess(x, rows, workspaces)
            x = self.jvm.to_numpy(layer.activate(x, False, workspaces))
            yield name, x

    def step(self, inputs: Arrays) -> Arrays:
        return self._fetch(self.outputs, [self.java.rnnTimeStep(inputs["input"])])

    def _run_keeping_inputs(self, inputs: Arrays, masks: Arrays) -> None:
        self.java.setInput(inputs["input"])
        self.java.setLayerMaskArrays(masks["input"], None)
        self.java.feedForward(*[False] * (1 if self.is_legacy else 2))


class Graph(Network):
    def __init__(self, java: JavaObject) -> None:
        super().__init__(java)
        configuration = java.getConfiguration()
        self.inputs = configuration.getNetworkInputs()
        self.outputs = configuration.getNetworkOutputs()
        vertices = java.getVertices()
        names = [vertices[index].getVertexName() for index in java.topologicalSortOrder()]
        self.layers = [name for name in names if name not in self.inputs]

    def last_layer(self) -> JavaObject:
        return self.java.getLayer(self.outputs[0])

    def output(self, inputs: Arrays, masks: Arrays) -> Arrays:
        if self.is_legacy:
            self._set_masks(masks)
            arrays = self.java.output(False, self._ordered(inputs))
        else:
            arrays = self.java.output(False, self._ordered(inputs), self._ordered(masks))
        self.java.clearLayerMaskArrays()
        return self._fetch(self.outputs, arrays)

    def feed_forward(self, inputs: Arrays, masks: Arrays, *, train: bool = False) -> Arrays:
        arrays = self.java_activations(inputs, masks, train=train)
        return self._fetch(self.layers, [arrays[name] for name in self.layers])

    def java_activations(
        self, inputs: Arrays, masks: Arrays, *, train: bool = False
    ) -> dict[str, JavaObject]:
        self.java.setInputs(self._ordered(inputs))
        self._set_masks(masks)
        arrays = self.java.feedForward(train, False, True)
        self.java.clearLayerMaskArrays()
        return arrays

    def activation(self, layer: str, inputs: Arrays, masks: Arrays) -> np.ndarray:
        (array,) = self.java.output([layer], False, self._ordered(inputs), self._ordered(masks))
        self.java.clearLayerMaskArrays()
        return self.jvm.to_numpy(array)

    def layer_by_layer(self, inputs: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        known, workspaces = dict(inputs), static("LayerWorkspaceMgr", "noWorkspaces")
        sources = self.java.getConfiguration().getVertexInputs()
        self.java.setInputs(self._ordered(inputs))
        for name in self.layers:
            vertex = self.java.getVertex(name)
            for index, source in enumerate(sources[name]):
                vertex.setInput(index, known[source], workspaces)
            known[name] = self.jvm.to_numpy(vertex.doForward(False, workspaces))
            yield name, known[name]

    def step(self, inputs: Arrays) -> Arrays:
        return self._fetch(self.outputs, self.java.rnnTimeStep(self._ordered(inputs)))

    def _run_keeping_inputs(self, inputs: Arrays, masks: Arrays) -> None:
        self.java.setInputs(self._ordered(inputs))
        self._set_masks(masks)
        self.java.feedForward(self._ordered(inputs), *[False] * (1 if self.is_legacy else 2))

    def _ordered(self, arrays: Arrays) -> list[Any] | None:
        return [arrays.get(name) for name in self.inputs] if arrays else None

    def _set_masks(self, masks: Arrays) -> None:
        if masks:
            self.java.setLayerMaskArrays(self._ordered(masks), None)
