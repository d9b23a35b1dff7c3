"""The protobuf class of each gRPC message, by name. It needs the `grpc` extra.

`open_inference` has the protocol's own. Triton's further messages and gRPC's health check are
declared here, with only the fields that ndserve reads or writes. The numbers are those of
`grpc_service.proto`, `model_config.proto` and `health.proto` in triton-inference-server/common.
"""

from typing import cast

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from open_inference.grpc import protocol

# A value's number is its position.
_ENUMS = {
    "DataType": """TYPE_INVALID TYPE_BOOL TYPE_UINT8 TYPE_UINT16 TYPE_UINT32 TYPE_UINT64 TYPE_INT8
        TYPE_INT16 TYPE_INT32 TYPE_INT64 TYPE_FP16 TYPE_FP32 TYPE_FP64 TYPE_STRING TYPE_BF16""",
    "Format": "FORMAT_NONE FORMAT_NHWC FORMAT_NCHW",
    "Kind": "KIND_AUTO KIND_GPU KIND_CPU",
    "ServingStatus": "UNKNOWN SERVING NOT_SERVING",
}
# A field is its number, its type and its name. A type that ends in [] is repeated.
_NAME_AND_VERSION = "1 string name, 2 string version"
_COMMAND = "1 string repository_name, 2 string model_name, 3 Parameter[] parameters"
_MESSAGES = {
    "HealthCheckRequest": "1 string service",
    "HealthCheckResponse": "1 ServingStatus status",
    "ModelConfigRequest": _NAME_AND_VERSION,
    "ModelConfigResponse": "1 ModelConfig config",
    "ModelConfig": """1 string name, 2 string platform, 4 int32 max_batch_size,
        5 ModelInput[] input, 6 ModelOutput[] output, 7 ModelInstanceGroup[] instance_group,
        11 ModelDynamicBatching dynamic_batching, 17 string backend""",
    "ModelInput": "1 string name, 2 DataType data_type, 3 Format format, 4 int64[] dims",
    "ModelOutput": "1 string name, 2 DataType data_type, 3 int64[] dims",
    "ModelInstanceGroup": "2 int32 count, 4 Kind kind",
    "ModelDynamicBatching": "",
    "ModelStatisticsRequest": _NAME_AND_VERSION,
    "ModelStatisticsResponse": "1 ModelStatistics[] model_stats",
    "ModelStatistics": """1 string name, 2 string version, 3 uint64 last_inference,
        4 uint64 inference_count, 5 uint64 execution_count, 6 InferStatistics inference_stats,
        7 InferBatchStatistics[] batch_stats""",
    "InferStatistics": """1 Duration success, 2 Duration fail, 3 Duration queue,
        4 Duration compute_input, 5 Duration compute_infer, 6 Duration compute_output,
        7 Duration cache_hit, 8 Duration cache_miss""",
    "InferBatchStatistics": """1 uint64 batch_size, 2 Duration compute_input,
        3 Duration compute_infer, 4 Duration compute_output""",
    "Duration": "1 uint64 count, 2 uint64 ns",
    "RepositoryIndexRequest": "1 string repository_name, 2 bool ready",
    "RepositoryIndexResponse": "1 ModelIndex[] models",
    "ModelIndex": "1 string name, 2 string version, 3 string state, 4 string reason",
    "RepositoryModelLoadRequest": _COMMAND,
    "RepositoryModelLoadResponse": "",
    "RepositoryModelUnloadRequest": _COMMAND,
    "RepositoryModelUnloadResponse": "",
    # On the wire a map is a list of entries, and only the keys of this one are read.
    "Parameter": "1 string key",
}


def _declare_field(text: str) -> Field:
    number, kind, name = text.split()
    label = Field.LABEL_REPEATED if kind.endswith("[]") else Field.LABEL_OPTIONAL
    field, kind = Field(name=name, number=int(number), label=label), kind.removesuffix("[]")
    if kind in _ENUMS or kind in _MESSAGES:
        field.type = Field.TYPE_ENUM if kind in _ENUMS else Field.TYPE_MESSAGE
        field.type_name = f".{kind}"
    else:
        field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
    return field


def _build_classes() -> dict[str, type[Message]]:
    file = FileDescriptorProto(name="ndserve.proto", syntax="proto3")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        file.message_type.add(name=name, field=[_declare_field(x) for x in fields.split(",") if x])
    # In a pool of their own, they cannot clash with another library's messages.
    pool = DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {name: GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _build_classes()


def find_class(name: str) -> type[Message]:
    return _CLASSES.get(name) or cast(type[Message], getattr(protocol, name))
