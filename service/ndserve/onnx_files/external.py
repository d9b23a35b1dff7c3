"""Reads an ONNX file's external data into memory.

onnxruntime would map the files, so overwriting one would change or crash a model that is serving.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, ValueInfoProto, checker, external_data_helper

from ndserve.errors import ModelError, quoted
from ndserve.source import Array

# Shape inference cannot read a tensor that stays outside the model, and those it needs are small.
_LARGE_BYTES = 1 << 16


def read_external_data(model: ModelProto, folder: Path) -> dict[str, Array]:
    """The bytes of the large initializers, by their new locations. The rest move into the model."""
    weights: dict[str, Array] = {}
    for tensor, may_stay_outside in _tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        data = _read(tensor, folder)
        if may_stay_outside and len(data) >= _LARGE_BYTES:
            location = f"weight{len(weights)}"
            weights[location] = np.frombuffer(data, np.uint8)
            del tensor.external_data[:]
            tensor.external_data.add(key="location", value=location)
        else:
            _fill(tensor, data)
    return weights


def put_inside(model: ModelProto, weights: Mapping[str, Array]) -> None:
    """Move what `read_external_data` returned into the model."""
    for tensor in model.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            _fill(tensor, weights[tensor.external_data[0].value].tobytes())


def _read(tensor: TensorProto, folder: Path) -> bytes:
    # A message keeps whatever was once put in it, so the data passes through a copy.
    copy = TensorProto()
    copy.CopyFrom(tensor)
    try:
        external_data_helper.load_external_data_for_tensor(copy, str(folder))
    except (checker.ValidationError, OSError, ValueError, TypeError, RuntimeError) as error:
        reason = str(error).replace(f"{folder}/", "").replace(str(folder), ".")
        raise ModelError(
            f"cannot read the external data of {quoted(tensor.name)}: {reason}"
        ) from None
    return copy.raw_data


def _fill(tensor: TensorProto, data: bytes) -> None:
    tensor.raw_data = data
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _tensors(message: Message, path: str = "") -> Iterator[tuple[TensorProto, bool]]:
    """Every tensor at any depth, and whether it is an initializer of the main graph."""
    if isinstance(message, TensorProto):
        yield message, path == ".graph.initializer"
    elif not isinstance(message, ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for item in [value] if isinstance(value, Message) else value:
                    yield from _tensors(item, f"{path}.{field.name}")
