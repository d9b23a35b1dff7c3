"""Where DL4J reads memory that is not the array's, and so gives no reference.

Each is told from DL4J's own arrays and configuration. ndserve has no say in it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from .jvm import JavaObject, Rejected
from .network import Arrays, Graph, Network


def require_sound_vertices(network: Network, saved: str, inputs: Arrays) -> None:
    """For a run with or without masks."""
    for _, sources in _vertices(saved, "L2Vertex"):
        a, b = (_activations(network, inputs)[source] for source in sources)
        if a.rank() > 2 and _strides(a) != _strides(b):
            raise Rejected("L2Vertex reads both its inputs by the strides of one, and they differ")
    for fields, [source] in _vertices(saved, "L2NormalizeVertex"):
        rank = _activations(network, inputs)[source].rank()
        if 0 < len(fields.get("dimension") or ()) < rank - 1:
            raise Rejected("L2NormalizeVertex divides by one norm a row, and has more than that")


def require_reversible_masks(saved: str, masks: Arrays) -> None:
    for fields, _ in _vertices(saved, "ReverseTimeSeriesVertex"):
        mask = masks.get(fields.get("maskArrayInputName"))
        if mask is not None and not mask[:, [0, -1]].any(axis=1).all():
            raise Rejected("ReverseTimeSeriesVertex runs off a row that is masked at both ends")


def layer_with_a_misfit_mask(
    network: Network, saved: str, inputs: Arrays, masks: Arrays
) -> str | None:
    """The first that DL4J hands a mask of another size than its input. DL4J does not check."""
    time_axes = (1, 2) if '"NWC"' in saved else (2,)
    for layer, shape, mask in network.masked_inputs(inputs, masks):
        if len(shape) == 2:
            fits = mask in ([shape[0]], [shape[0], 1])
        elif len(shape) == 3:
            fits = mask in ([shape[0], shape[axis]] for axis in time_axes)
        else:
            fits = len(mask) == len(shape) and all(
                size in (1, other) for size, other in zip(mask, shape, strict=True)
            )
        if not fits:
            return f"{layer} has an input of {shape} and a mask of {mask}"
    return None


def _vertices(saved: str, kind: str) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """The fields and the sources of each, in either dialect."""
    config = json.loads(saved)
    for name, vertex in config.get("vertices", {}).items():
        if kind in vertex or vertex.get("@class", "").endswith(f".{kind}"):
            yield vertex.get(kind, vertex), config["vertexInputs"][name]


def _activations(network: Network, inputs: Arrays) -> dict[str, JavaObject]:
    assert isinstance(network, Graph)
    return network.java_activations(inputs, {})


def _strides(array: JavaObject) -> list[int]:
    return [step for step, size in zip(array.stride(), array.shape(), strict=True) if size > 1]
