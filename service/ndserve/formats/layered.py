"""The steps of reading a model that need its layers. A foreign file never imports this module.

`ndserve.layers` is imported before any of its modules. In the other order, two threads that load
models at once could deadlock on it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from ndserve.core.card import ImageSpec, YoloSpec
from ndserve.core.errors import ModelError, quoted
from ndserve.core.scaling import Scalings
from ndserve.core.settings import Settings
from ndserve.core.source import Array
from ndserve.formats.model_files import ModelFiles
from ndserve.formats.onnx.exports import Record, compute_fingerprint
from ndserve.layers import Activation, ActivationLayer, Yolo2Output
from ndserve.layers._reconstruction import find_reconstructions
from ndserve.layers.tracing.description import MissingType, rebuild
from ndserve.layers.tracing.layer_source import LayerSource
from ndserve.layers.tracing.shapes import resolve_inputs
from ndserve.layers.tracing.topology import Topology, trace
from ndserve.transforms.graphs import read_values


def find_yolo(topology: Topology) -> YoloSpec | None:
    last = {node.name: node.layer.parts()[-1] for node in topology.nodes}
    for output, node in topology.outputs.items():
        if isinstance(layer := last[node], Yolo2Output):
            return YoloSpec(output, layer.priors, layer.channels_last)
    return None


def offer_reconstructions(source: LayerSource, scalings: Scalings) -> None:
    """Call this before the source is scaled."""
    source.offer(
        find_reconstructions(source.topology, source.signature, scalings, _read_activation)
    )


def _read_activation(fields: Mapping[str, Any]) -> Activation | str:
    from ndserve.formats.dl4j.components import Converter

    layer = Converter().convert_layer({"ActivationLayer": fields})
    assert isinstance(layer, ActivationLayer)
    return layer.activation


def require_pictures_to_run(source: LayerSource, image: ImageSpec) -> None:
    spec, *others = source.signature.required_inputs
    # Beside other inputs, the trial run checks it.
    if (
        len(spec.shape) == 4
        and not others
        and (problem := source.find_misfit({spec.name: image.shape}))
    ):
        raise ModelError(
            f"model.toml, [image]: the shape {list(image.shape)} does not run: {problem}. "
            "Give the height and width that it was trained at"
        )


def refuse_nan(weights: Mapping[str, Array]) -> None:
    for name, values in weights.items():
        # A sum finds them without a temporary array. A variance of zero has a logarithm of -inf.
        with np.errstate(invalid="ignore"):
            total = values.sum(dtype=np.float64)
        if not np.isfinite(total) and not (name.endswith("log10stdev") and total == -np.inf):
            layer, _, parameter = name.rpartition("/")
            bad = np.count_nonzero(~np.isfinite(values))
            what = "NaN" if np.isnan(values).any() else "infinite"
            raise ModelError(
                f"layer {layer!r} has {what} weights ({bad} of the {values.size} in {parameter}), "
                "so it has no valid output; its training probably diverged"
            )


def rebuild_layers(
    model: ModelProto, record: Record, settings: Settings, files: ModelFiles
) -> tuple[LayerSource | None, ModelFiles]:
    """An export's layers with no weights, or a note on why it is served as a plain graph."""
    assert record.network is not None
    reason, topology = "the graph was changed after it was exported", None
    try:
        if record.fingerprint == compute_fingerprint(model):
            topology = rebuild(record.network)
    except MissingType as error:
        reason = str(error)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        problem = quoted(error, 300)
        raise ModelError(f"the export's description of its layers is damaged: {problem}") from None
    if topology is None:
        return None, files.ignore(f"the export's layers, and so masks and state: {reason}")
    layers = LayerSource(resolve_inputs(topology, settings.input_shapes), {})
    if record.precision == "int8":
        # It then refuses them as it does inner layers, and names the cure.
        offer_reconstructions(layers, record.scaled)
    return layers, files


def read_weights(model: ModelProto, outside: Mapping[str, Array], layers: LayerSource) -> None:
    """Give an export's layers the weights of its graph."""
    tensors = {t.name: t for t in model.graph.initializer if t.data_type == TensorProto.FLOAT}
    parameters = trace(layers.topology).builder.parameters
    weights = {}
    for name, shape in ((name, p.shape) for name, p in parameters.items() if p.used):
        if name not in tensors or tuple(tensors[name].dims) != shape:
            raise ModelError(f"the export lacks the float32 weight {quoted(name)} {list(shape)}")
        try:
            weights[name] = read_values(tensors[name], outside)
        except (ValueError, NotImplementedError) as error:
            raise ModelError(f"the export's weight {quoted(name)} is damaged: {error}") from None
    layers.weights = weights
