"""Reads an ONNX file's large tensors, and its external data, into a `WeightStore`.

onnxruntime would map the files, so overwriting one would change or crash a model that is serving.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, ValueInfoProto

from ndserve.core.errors import ModelError, quoted
from ndserve.core.signatures import read_head, refuse_pointer
from ndserve.core.source import Array
from ndserve.core.weight_store import LARGE_BYTES, WeightStore
from ndserve.formats.onnx.outline import Span, parse_model, read_outline
from ndserve.transforms.graphs import get_operator, set_location

# Before this IR version, every weight had to be listed as an input too.
INPUTS_HAVE_DEFAULTS = 4
WAS_CONSTANT = "This was a Constant node."

_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def find_locations(path: Path) -> tuple[str, ...]:
    """The names of the other files that hold any of an ONNX file's tensors."""
    with path.open("rb") as file:
        data, inside = read_outline(file)
    # Most files have none, and looking for the word is much quicker than parsing.
    if data.count(b"\x08location") == len(inside):
        return ()
    model = parse_model(data, path)
    return _check_locations((tensor for tensor, _ in _walk_external_tensors(model)), inside)


def _check_locations(tensors: Iterable[TensorProto], inside: Mapping[str, Span]) -> tuple[str, ...]:
    locations = {_get_location(tensor): tensor.name for tensor in tensors}
    for location, name in locations.items():
        if "\0" in location or Path(location).is_absolute() or ".." in Path(location).parts:
            raise ModelError(
                f"the external data of {quoted(name)} is outside the model's folder, "
                f"at {quoted(location)}"
            )
    return tuple(sorted(locations.keys() - inside.keys()))


def find_external_files(locations: Sequence[str], path: Path) -> dict[str, Path]:
    """Where those files lie for the model at `path`, whether they exist or not.

    They lie beside the path as it was given, as for onnxruntime. Only if it is a link with none of
    them beside it are they looked for beside its target.
    """
    is_beside = any(os.path.lexists(path.parent / location) for location in locations)
    folder = path.parent if is_beside else Path(os.path.realpath(path)).parent
    return {location: folder / location for location in locations}


def read_model(path: Path) -> tuple[ModelProto, dict[str, Array], list[Path]]:
    """Give the model, its large initializers' bytes by their locations, and its external files."""
    with path.open("rb") as file:
        data, inside = read_outline(file)
        model = parse_model(data, path)
        if model.ir_version >= INPUTS_HAVE_DEFAULTS:
            _make_initializers_of_constants(model)
        tensors = list(_walk_external_tensors(model))
        files = find_external_files(_check_locations((x for x, _ in tensors), inside), path)
        for location, other in files.items():
            _check_file(other, location, path)
        spans = [inside.get(_get_location(x)) or _find_span(x, files) for x, _ in tensors]
        weights: dict[str, Array] = {}
        with WeightStore(sum(span.length for span in spans)) as store:
            for (tensor, may_stay_outside), span in zip(tensors, spans, strict=True):
                name = files.get(_get_location(tensor))
                with name.open("rb") if name else nullcontext(file) as source:
                    source.seek(span.offset)
                    if may_stay_outside and span.length >= LARGE_BYTES:
                        _refer(tensor, store.read(source, span.length), weights)
                    else:
                        _fill(tensor, source.read(span.length))
                    if source.tell() != span.offset + span.length:
                        raise ModelError(f"{(name or path).name} changed while it was read")
    return model, weights, list(files.values())


def _make_initializers_of_constants(model: ModelProto) -> None:
    """Some exporters write every weight as a Constant, and only an initializer can stay outside."""
    graph = model.graph
    for index, node in reversed(list(enumerate(graph.node))):
        is_constant = (
            get_operator(node) == "Constant" and len(node.attribute) == len(node.output) == 1
        )
        if is_constant and (tensor := node.attribute[0].t).data_location == TensorProto.EXTERNAL:
            tensor.name, tensor.doc_string = node.output[0], WAS_CONSTANT
            graph.initializer.append(tensor)
            del graph.node[index]


def put_inside(model: ModelProto, weights: Mapping[str, Array]) -> None:
    """Move the weights that are outside back into the model."""
    for tensor in model.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            _fill(tensor, weights[tensor.external_data[0].value].tobytes())


def _check_file(file: Path, location: str, model: Path) -> None:
    name, target = f"the external data {quoted(location)}", Path(os.path.realpath(file))
    if not any(map(target.is_relative_to, _list_own_folders(model))):
        raise ModelError(f"{name} is a link that leaves the model's folder; copy the file there")
    try:
        if file.exists() and not file.is_file():
            raise ModelError(f"{name} is not a regular file")
        refuse_pointer(read_head(file), name)
    except FileNotFoundError:
        raise ModelError(f"{name} is missing; copy it beside {model.name}") from None
    except OSError as error:
        raise ModelError(f"cannot read {name}: {error.strerror}") from None


def _list_own_folders(model: Path) -> Iterator[Path]:
    """A link may lead to the model's folder, or to where Hugging Face's cache keeps its files.

    There each file links to a blob of its repository, which may link to a store that all share.
    """
    target = Path(os.path.realpath(model))
    yield from (Path(os.path.realpath(model.parent)), target.parent)
    if (store := target.parent.parent.parent / "blobs").joinpath(_SHARED_STORE_MARKER).is_file():
        yield store
        if model.is_symlink():
            yield Path(os.path.realpath((model.parent / model.readlink()).parent))


def _find_span(tensor: TensorProto, files: Mapping[str, Path]) -> Span:
    entries = _get_entries(tensor)
    location, bounds = _get_location(tensor), (entries.get("offset"), entries.get("length"))
    what = f"the external data of {quoted(tensor.name)} in {quoted(location)}"
    if not all(re.fullmatch("[0-9]{1,19}", text) for text in bounds if text):
        raise ModelError(f"{what} has a damaged offset or length")
    size, offset = files[location].stat().st_size, int(bounds[0] or 0)
    # With no length, the data runs to the end of the file.
    length = int(bounds[1] or 0) or (max(size - offset, 1) if all(tensor.dims) else 0)
    if offset + length > size:
        raise ModelError(f"{what} is truncated: it needs {offset + length} bytes, not {size}")
    return Span(offset, length)


def _get_location(tensor: TensorProto) -> str:
    return _get_entries(tensor).get("location", "")


def _get_entries(tensor: TensorProto) -> dict[str, str]:
    # Protobuf hands over text that is not UTF-8 as bytes.
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _refer(tensor: TensorProto, data: Array, weights: dict[str, Array]) -> None:
    location = f"weight{len(weights)}"
    weights[location] = data
    set_location(tensor, location)


def _fill(tensor: TensorProto, data: bytes) -> None:
    tensor.raw_data = data
    tensor.ClearField("data_location")
    del tensor.external_data[:]


def _walk_external_tensors(message: Message, path: str = "") -> Iterator[tuple[TensorProto, bool]]:
    """Each one at any depth, and whether it is an initializer of the main graph."""
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield message, path == ".graph.initializer"
    elif not isinstance(message, ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for item in [value] if isinstance(value, Message) else value:
                    yield from _walk_external_tensors(item, f"{path}.{field.name}")
