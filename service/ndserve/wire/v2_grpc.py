"""The Open Inference Protocol's protobuf messages. It needs the `grpc` extra."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from open_inference.grpc.protocol import InferParameter, ModelInferRequest, ModelInferResponse

from ndserve.core.card import Card
from ndserve.core.errors import InputError, quoted
from ndserve.core.limits import Limits
from ndserve.core.source import Sent
from ndserve.wire import v2
from ndserve.wire.scans import scan_protobuf

_M = TypeVar("_M", bound=Message)

_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ("INT64", "UINT64", "FP32", "FP64", "BYTES")},
}


def parse(kind: type[_M], data: bytes, limits: Limits) -> tuple[_M, int]:
    """Give the message, and how many of its bytes are not raw contents."""
    parsed = scan_protobuf(data, ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER, limits)
    try:
        return kind.FromString(data), parsed
    except DecodeError:
        raise InputError(f"the message is not a valid {kind.__name__}") from None


def decode(message: ModelInferRequest, card: Card) -> v2.V2Request:
    outputs = [(output.name, _read_parameters(output.parameters)) for output in message.outputs]
    parameters = _read_parameters(message.parameters)
    return v2.read_request(card, _read_inputs(message), outputs, parameters)


def encode(
    name: str,
    version: str,
    request_id: str,
    outputs: Sequence[v2.Output],
    marked: Mapping[str, Sequence[int]],
) -> bytes:
    """The outputs always go as raw contents, as Triton's do."""
    answer = ModelInferResponse(model_name=name, model_version=version, id=request_id)
    for key, value in v2.describe_rows(marked).items():
        answer.parameters[key].string_param = value
    for output in outputs:
        answer.outputs.add(name=output.name, datatype=output.datatype, shape=output.shape)
        answer.raw_output_contents.append(bytes(output.to_bytes()))
    return answer.SerializeToString()


def _read_inputs(message: ModelInferRequest) -> Iterator[tuple[str, Sent]]:
    raw = message.raw_input_contents
    if raw and len(raw) != len(message.inputs):
        raise InputError(f"got {len(raw)} raw_input_contents for {len(message.inputs)} inputs")
    for index, tensor in enumerate(message.inputs):
        v2.refuse_shared_memory(tensor.parameters)
        filled = {field.name: values for field, values in tensor.contents.ListFields()}
        expected = [] if raw else [_CONTENTS.get(tensor.datatype, "raw_input_contents")]
        if list(filled) != expected:
            raise InputError(
                f"input {quoted(tensor.name)} of datatype {quoted(tensor.datatype)} has "
                f"{' and '.join(filled) or 'no contents'}; expected only "
                f"{expected[0] if expected else 'its raw_input_contents'}"
            )
        data = memoryview(raw[index]) if raw else list(filled[expected[0]])
        yield tensor.name, v2.read_values(tensor.name, tensor.datatype, tuple(tensor.shape), data)


def _read_parameters(parameters: Mapping[str, InferParameter]) -> dict[str, Any]:
    return {name: value for name, item in parameters.items() for _, value in item.ListFields()}
