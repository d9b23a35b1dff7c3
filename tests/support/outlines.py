"""An ONNX file's outline. With its tensors put back, it must be what protobuf reads."""

import io
from unittest import mock

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper

from ndserve.formats.onnx import outline


def make_files():
    values = np.arange(12, dtype="float32").reshape(3, 4)
    tensors = [
        *(numpy_helper.from_array(values.astype(x), x) for x in ("float32", "int8", "float16")),
        helper.make_tensor("listed", TensorProto.FLOAT, values.shape, values.ravel()),
        helper.make_tensor("whole", TensorProto.INT64, [12], range(12)),
    ]
    for count in range(1, len(tensors) + 1):
        nodes = [helper.make_node("Constant", [], ["y"], value=tensors[count - 1])]
        yield helper.make_model(
            helper.make_graph(nodes, "g", [], [], tensors[:count])
        ).SerializeToString()


def read(data, spans=None, whole=b""):
    """Give None for what protobuf refuses. Values are made raw bytes, however they were listed."""
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        return None
    attributes = (x for node in model.graph.node for x in node.attribute if x.HasField("t"))
    for tensor in *model.graph.initializer, *(x.t for x in attributes):
        if spans and tensor.external_data and (span := spans.get(tensor.external_data[0].value)):
            tensor.raw_data = whole[span.offset : span.offset + span.length]
            del tensor.external_data[:]
            tensor.data_location = TensorProto.DEFAULT
        elif tensor.float_data and not tensor.HasField("raw_data"):
            # Python would change the bits of a signalling NaN.
            listed = TensorProto()
            listed.CopyFrom(tensor)
            for field, _ in listed.ListFields():
                if field.name != "float_data":
                    listed.ClearField(field.name)
            listed.DiscardUnknownFields()
            tensor.raw_data = listed.SerializeToString()[-4 * len(tensor.float_data) :]
            del tensor.float_data[:]
        tensor.data_location = tensor.data_location
    return model.SerializeToString(deterministic=True)


def check_outline(data):
    # These files are too small for a tensor of the real size.
    with mock.patch.object(outline, "LARGE_BYTES", 8):
        rest, spans = outline.read_outline(io.BytesIO(data))
    assert read(rest, spans, data) == read(data)
