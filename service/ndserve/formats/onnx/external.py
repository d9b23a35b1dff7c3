"""Reads an ONNX file's external data into memory.

onnxruntime would map the files, so overwriting one would change or crash a model that is serving.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, ValueInfoProto

from ndserve.core.errors import ModelError, quoted
from ndserve.core.signatures import read_head, refuse_pointer
from ndserve.core.source import Array

# Shape inference cannot read a tensor that stays outside the model, and those it needs are small.
_LARGE_BYTES = 1 << 16
_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def find_locations(model: ModelProto) -> tuple[str, ...]:
    """The names of the files that hold any of its tensors."""
    return _check_locations(tensor for tensor, _ in _walk_external_tensors(model))


def _check_locations(tensors: Iterable[TensorProto]) -> tuple[str, ...]:
    locations = {_get_entries(tensor).get("location", ""): tensor.name for tensor in tensors}
    for location, name in locations.items():
        if "\0" in location or Path(location).is_absolute() or ".." in Path(location).parts:
            raise ModelError(
                f"the external data of {quoted(name)} is outside the model's folder, "
                f"at {quoted(location)}"
            )
    return tuple(sorted(locations))


def find_external_files(locations: Sequence[str], path: Path) -> dict[str, Path]:
    """Where those files lie for the model at `path`, whether they exist or not.

    They lie beside the path as it was given, as for onnxruntime. Only if it is a link with none of
    them beside it are they looked for beside its target.
    """
    is_beside = any(os.path.lexists(path.parent / location) for location in locations)
    folder = path.parent if is_beside else Path(os.path.realpath(path)).parent
    return {location: folder / location for location in locations}


def read_external_data(model: ModelProto, path: Path) -> tuple[dict[str, Array], list[Path]]:
    """The bytes of the large initializers by their new locations, and the files that were read.

    The other tensors move into the model.
    """
    weights: dict[str, Array] = {}
    tensors = list(_walk_external_tensors(model))
    files = find_external_files(_check_locations(tensor for tensor, _ in tensors), path)
    for location, file in files.items():
        _check_file(file, location, path)
    for tensor, may_stay_outside in tensors:
        data = _read(tensor, files)
        if may_stay_outside and len(data) >= _LARGE_BYTES:
            _refer(tensor, data, weights)
        else:
            _fill(tensor, data)
    return weights, list(files.values())


def move_outside(model: ModelProto, weights: dict[str, Array]) -> ModelProto:
    """Move the large float32 initializers to `weights`, so that copying the graph costs little."""
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(data := tensor.raw_data) >= _LARGE_BYTES:
            _refer(tensor, data, weights)
    # A message keeps the memory of its cleared fields, and a copy does not.
    return deepcopy(model)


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


def _read(tensor: TensorProto, files: Mapping[str, Path]) -> bytes:
    entries = _get_entries(tensor)
    location, bounds = entries.get("location", ""), (entries.get("offset"), entries.get("length"))
    what = f"the external data of {quoted(tensor.name)} in {quoted(location)}"
    if not all(re.fullmatch("[0-9]{1,19}", text) for text in bounds if text):
        raise ModelError(f"{what} has a damaged offset or length")
    with files[location].open("rb") as file:
        size, offset = os.fstat(file.fileno()).st_size, int(bounds[0] or 0)
        # With no length, the data runs to the end of the file.
        length = int(bounds[1] or 0) or (max(size - offset, 1) if all(tensor.dims) else 0)
        if offset + length > size:
            raise ModelError(f"{what} is truncated: it needs {offset + length} bytes, not {size}")
        file.seek(offset)
        return file.read(length)


def _get_entries(tensor: TensorProto) -> dict[str, str]:
    # Protobuf hands over text that is not UTF-8 as bytes.
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _refer(tensor: TensorProto, data: bytes, weights: dict[str, Array]) -> None:
    location = f"weight{len(weights)}"
    weights[location] = np.frombuffer(data, np.uint8)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    tensor.external_data.add(key="location", value=location)


def _fill(tensor: TensorProto, data: bytes) -> None:
    tensor.raw_data = data
    tensor.data_location = TensorProto.DEFAULT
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
