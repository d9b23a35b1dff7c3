"""A saved network set up so that DL4J differentiates what it computes at inference."""

from __future__ import annotations

import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..case import Case
from ..jvm import JavaObject, Jvm, Rejected
from ..network import Arrays, Graph, reload
from ..recipe import static

_FROZEN = (".FrozenLayer", ".FrozenLayerWithBackprop", ".FrozenVertex")
_NO_WORKSPACES = static("LayerWorkspaceMgr", "noWorkspaces")
_SQUARED_ERROR = {"@class": "org.nd4j.linalg.lossfunctions.impl.LossL2"}


def _edited(fields: dict[str, Any]) -> dict[str, Any]:
    """Thawed, with no dropout, and with the sum of squared errors as the whole of each loss."""
    kind = fields.get("@class", "")
    if kind.endswith(_FROZEN):
        inner = fields.get("underlying") or fields["layer"]
        return inner | {key: fields[key] for key in ["layerName"] if key in fields}
    changes = {"idropout": None, "lossFn": _SQUARED_ERROR}
    if kind.endswith(".CenterLossOutputLayer"):
        changes["lambda"] = 0.0
    if kind.endswith(".RnnOutputLayer"):
        # Left unset, it means NCW to the forward pass and NWC to a check in the backward pass.
        changes["rnnDataFormat"] = fields.get("rnnDataFormat") or "NCW"
    return fields | {key: value for key, value in changes.items() if key in fields}


class Trainable:
    def __init__(self, jvm: Jvm, case: Case, masks: Arrays, precision: str, *, train: bool) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "model.zip"
            with zipfile.ZipFile(case.model) as source, zipfile.ZipFile(path, "w") as copy:
                for name in source.namelist():
                    contents = source.read(name)
                    if name == "configuration.json":
                        config = json.loads(contents, object_hook=_edited)
                        contents = json.dumps(config | {"dataType": precision}).encode()
                    copy.writestr(name, contents)
            self._network = reload(jvm, path, case.description.weights, computing_in=precision)
        self._jvm, self._java, self._train = jvm, self._network.java, train
        self._precision = precision
        self._is_graph = isinstance(self._network, Graph)
        self._masks = {name: self.array(mask) for name, mask in masks.items()}

    def array(self, array: np.ndarray) -> JavaObject:
        return self._jvm.to_java(array).castTo(self._precision)

    def parameters(self) -> dict[str, JavaObject]:
        """Views: to change one is to change the network."""
        return self._by_name(self._java.paramTable()) if self._java.numParams() else {}

    def outputs(self, inputs: dict[str, JavaObject]) -> dict[str, JavaObject]:
        features, masks = self._ordered(inputs), self._ordered(self._masks)
        if self._is_graph:
            found = self._java.output(self._train, features, masks if self._masks else None)
        else:
            found = [self._java.output(features[0], self._train, masks[0], None)]
        self._java.clearLayerMaskArrays()
        return dict(zip(self._network.outputs, found, strict=True))

    def gradients(self, inputs: dict[str, JavaObject], epsilons: Arrays) -> Arrays:
        """Summed over the batch: it is the updater that divides by its size.

        An output layer takes labels, not epsilons. The gradient of the squared error is
        2 * (output - labels), so labels of output - epsilon / 2 send it the same epsilon.
        """
        outputs = self.outputs(inputs)
        errors = [self.array(epsilons[name]) for name in outputs]
        labels = [y.sub(self.array(epsilons[name] / 2)) for name, y in outputs.items()]
        backward = self._graph_backward if self._is_graph else self._stack_backward
        gradient, of_inputs = backward(self._ordered(inputs), errors, labels)
        found = of_inputs | self._by_name(gradient.gradientForVariable())
        return {name: self._jvm.to_numpy(x) for name, x in found.items() if x is not None}

    def _stack_backward(self, features: list[Any], errors: list[Any], labels: list[Any]) -> Any:
        java = self._java
        java.setInput(features[0])
        java.setLabels(labels[0])
        if self._masks:
            java.setLayerMaskArrays(self._ordered(self._masks)[0], None)
        java.feedForward(True, False)
        self._prepare_losses()
        if _takes_labels(self._network.last_layer()):
            pair = java.calcBackpropGradients(None, True, False, True)
        else:
            pair = java.backpropGradient(errors[0], _NO_WORKSPACES)
        return pair.getFirst(), {"input": pair.getSecond()}

    def _graph_backward(self, features: list[Any], errors: list[Any], labels: list[Any]) -> Any:
        java, network = self._java, self._network
        ends = (java.getVertex(name) for name in network.outputs)
        labelled = [end.hasLayer() and _takes_labels(end.getLayer()) for end in ends]
        if any(labelled) and not all(labelled):
            raise Rejected("a graph takes labels or epsilons, and this one needs some of each")
        java.setInputs(features)
        java.setLabels(labels)
        if self._masks:
            java.setLayerMaskArrays(self._ordered(self._masks), None)
        java.feedForward(features, True, False)
        self._prepare_losses()
        java.calcBackpropGradients(False, False, [] if any(labelled) else errors)
        return java.gradient(), {name: java.getVertex(name).getEpsilon() for name in network.inputs}

    def _prepare_losses(self) -> None:
        for layer in self._java.getLayers():
            kind = layer.getClass().getSimpleName()
            if kind in ("RnnLossLayer", "CnnLossLayer"):
                # They give outputs at masked cells too, and only their loss leaves those out.
                layer.setMaskArray(None)
            elif kind == "LossLayer":
                # The squared error's gradient overwrites an input that other layers may share.
                layer.setInput(layer.input().dup(), _NO_WORKSPACES)

    def _ordered(self, arrays: dict[str, JavaObject]) -> list[Any]:
        """Copies, since DL4J overwrites some in place."""
        return [arrays[name].dup() if name in arrays else None for name in self._network.inputs]

    def _by_name(self, table: dict[str, JavaObject]) -> dict[str, JavaObject]:
        layers = self._network.layers
        names = {name if self._is_graph else str(i): name for i, name in enumerate(layers)}
        found = {}
        for key, array in table.items():
            prefix = max((name for name in names if key.startswith(f"{name}_")), key=len)
            found[f"{names[prefix]}/{key[len(prefix) + 1 :]}"] = array
        return found


def _takes_labels(layer: JavaObject) -> bool:
    return layer.getClass().getSimpleName().endswith(("OutputLayer", "LossLayer"))
