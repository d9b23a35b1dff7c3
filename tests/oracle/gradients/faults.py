"""Where DL4J's backward pass is not the derivative of its own forward pass.

Each is told from the saved configuration, and excuses only the gradients that flow through it.
docs/conformance.md gives the causes.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ..case import Case
from ..network import saved_configuration
from .record import Pass

_DEFAULT_L2_EPS = 1e-8
_LSTMS = {"LSTM", "GravesLSTM", "GravesBidirectionalLSTM"}
_SAMEDIFF = {
    *("AttentionVertex", "LearnedSelfAttentionLayer", "RecurrentAttentionLayer"),
    *("SelfAttentionLayer", "LocallyConnected1D", "LocallyConnected2D"),
    *("CapsuleLayer", "CapsuleStrengthLayer", "PrimaryCapsules"),
}


def faults_reaching(case: Case, run: Pass, name: str) -> set[str]:
    """Those in the layer that owns a parameter, and in any layer after it or after an input."""
    nodes, sources = _nodes(case)
    reached = {name.partition("/")[0]}
    for layer in case.description.layers:
        if not reached.isdisjoint(sources[layer]):
            reached.add(layer)
    masked = run.masked or "MaskZeroLayer" in case.description.classes
    parts = (part for layer in reached & nodes.keys() for part in _parts(nodes[layer]))
    return {fault for kind, fields in parts if (fault := _fault(kind, fields, masked))}


def _fault(kind: str, fields: dict[str, Any], masked: bool) -> str | None:
    match kind:
        case _ if kind in _SAMEDIFF:
            return "SameDiff layers"
        case _ if kind in _LSTMS and masked:
            return "LSTM under a mask"
        case "LocalResponseNormalization":
            return kind
        case "ActivationELU" if fields["alpha"] != 1:
            return kind
        case "L2NormalizeVertex" if fields["eps"] > _DEFAULT_L2_EPS:
            return kind
        case "BatchNormalization" if fields["lockGammaBeta"]:
            return kind if fields["gamma"] != 1 and fields["beta"] == 0 else None
        case "Cnn3DToFeedForwardPreProcessor" if not fields["ncdhw"]:
            # Only then does its forward pass take a volume whose channels come first.
            return kind if fields["inputWidth"] == fields["numChannels"] else None
    return None


def _nodes(case: Case) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The configuration and the sources of each layer and vertex."""
    config, layers = json.loads(saved_configuration(case.model)), case.description.layers
    if "vertices" in config:
        return config["vertices"], config["vertexInputs"]
    before = config["inputPreProcessors"]
    nodes = {name: [before.get(str(i)), config["confs"][i]] for i, name in enumerate(layers)}
    return nodes, {name: [source] for name, source in zip(layers, ["input", *layers], strict=False)}


def _parts(value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object inside a configuration, with the short name of its class."""
    if isinstance(value, dict):
        yield value.get("@class", "").rpartition(".")[2], value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _parts(item)
