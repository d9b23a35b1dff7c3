"""Our one saved format: a plain ONNX graph whose metadata holds the rest of the model."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
from onnx import ModelProto, helper

from ndserve.core.atomic import open_atomic
from ndserve.core.card import Precision
from ndserve.core.errors import ModelError, quoted
from ndserve.core.scaling import Scalings
from ndserve.core.walks import find_activation
from ndserve.formats.library_settings import LibrarySettings
from ndserve.transforms.graphs import find_origin

# Format 2 adds `library`. An export without it is still written as format 1.
FORMAT_VERSION = 2

_KEY = "ndserve"
_LARGEST_FILE = 2**31 - 1


class Record(msgspec.Struct, kw_only=True):
    format: int = 1
    # These settings and labels were in force, and are as model.toml would give them.
    settings: dict[str, Any]
    normalizer: Scalings
    # The graph's own nodes do this scaling.
    scaled: Scalings
    # The layers are described unless the source was itself a foreign graph.
    network: dict[str, Any] | None
    weights_dtype: str | None
    precision: Precision = "float32"
    fingerprint: str = ""
    # The source's library said this in its files, and `settings` take precedence over it.
    library: LibrarySettings | None = None


def write_export(model: ModelProto, record: Record, path: Path) -> None:
    format = FORMAT_VERSION if record.library else 1
    record = msgspec.structs.replace(record, format=format, fingerprint=compute_fingerprint(model))
    others = [entry for entry in model.metadata_props if entry.key != _KEY]
    del model.metadata_props[:]
    model.metadata_props.extend(others)
    model.metadata_props.add(key=_KEY, value=msgspec.json.encode(record).decode())
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_FILE:
        raise ModelError("the export would pass 2 GB, which is the limit of an ONNX file")
    if path.is_dir() or not path.parent.is_dir():
        raise ModelError(f"cannot write {path}: expected a file name in a folder that exists")
    with open_atomic(path) as file:
        file.write(model.SerializeToString())


def read_record(model: ModelProto) -> Record | None:
    text = next((entry.value for entry in model.metadata_props if entry.key == _KEY), None)
    if text is None:
        return None
    try:
        version = msgspec.json.decode(text, type=dict).get("format")
        if version not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"the export has format {quoted(version)}, "
                f"and this ndserve reads formats up to {FORMAT_VERSION}"
            )
        return msgspec.json.decode(text, type=Record)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ModelError(f"the export's ndserve metadata is damaged: {error}") from None


def remove_softmax_scaling(model: ModelProto, record: Record) -> Scalings:
    """Version 0.1.0 undid label statistics on a softmax too. Gives the scaling that is left."""
    makers = {name: node for node in model.graph.node for name in node.output}
    operators = {name: (node.op_type, node.input) for name, node in makers.items()}
    outputs = dict(record.scaled.outputs)
    for name, scaling in record.scaled.outputs.items():
        unscaled = find_origin(name, makers, ("Add", "Identity", "Mul", "Sub"))
        is_fitted = unscaled != name and scaling == record.normalizer.outputs.get(name)
        if is_fitted and find_activation(unscaled, operators) == "softmax":
            makers[name].CopyFrom(helper.make_node("Identity", [unscaled], [name]))
            del outputs[name]
    return Scalings(record.scaled.inputs, outputs)


def compute_fingerprint(model: ModelProto) -> str:
    """Tells whether another tool has rewritten the graph, and so outdated the stored layers."""
    graph = model.graph
    digest = hashlib.sha256()
    for item in (*graph.input, *graph.output, *graph.node):
        digest.update(item.SerializeToString(deterministic=True))
    return digest.hexdigest()
