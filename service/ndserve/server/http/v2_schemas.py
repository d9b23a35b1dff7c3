"""The OpenAPI descriptions of the Open Inference Protocol's bodies."""

from ndserve.server.endpoints.schemas import (
    BYTES,
    DIGIT,
    INTEGER,
    SHAPE,
    TEXT,
    by_name,
    list_of,
    record,
)
from ndserve.wire.v2 import DATATYPES

_PARAMETERS = by_name({"type": ["string", "number", "boolean"]})
_TENSOR = {
    "name": TEXT,
    "datatype": {"enum": [*DATATYPES.values(), "BF16", "BYTES"]},
    "shape": SHAPE,
}
_FILLED = record(
    _TENSOR,
    {
        "data": {"type": "array", "description": "C order; absent for a binary tensor"},
        "parameters": _PARAMETERS,
    },
)
_REQUEST = record(
    {"inputs": list_of(_FILLED)},
    {
        "id": TEXT,
        "outputs": list_of(record({"name": TEXT}, {"parameters": _PARAMETERS})),
        "parameters": _PARAMETERS,
    },
)
_EXAMPLE = {
    "inputs": [{"name": "input", "datatype": "FP32", "shape": [1, 784], "data": DIGIT}],
    "outputs": [{"name": "output", "parameters": {"classification": 3}}],
}
_ANSWER = record(
    {"model_name": TEXT, "model_version": TEXT, "outputs": list_of(_FILLED)}, {"id": TEXT}
)
_BINARY = {"application/octet-stream": {"schema": BYTES}}
_CONFIGURED = list_of(record({"name": TEXT, "data_type": TEXT, "dims": SHAPE}))
_DURATION = record({"count": INTEGER, "ns": INTEGER})

BODIES = {"application/json": {"schema": _REQUEST, "example": _EXAMPLE}} | _BINARY
ANSWERS = {"application/json": {"schema": _ANSWER}} | _BINARY
SERVER = record({"name": TEXT, "version": TEXT, "extensions": list_of(TEXT)})
MODEL_READY = record({"name": TEXT, "ready": {"const": True}})
METADATA = record(
    {
        "name": TEXT,
        "versions": list_of(TEXT),
        "platform": TEXT,
        "inputs": list_of(record(_TENSOR)),
        "outputs": list_of(record(_TENSOR)),
    }
)
CONFIG = record(
    {
        "name": TEXT,
        "platform": TEXT,
        "max_batch_size": INTEGER,
        "input": _CONFIGURED,
        "output": _CONFIGURED,
    }
)
_MODEL_STATISTICS = {
    "name": TEXT,
    "version": TEXT,
    "last_inference": INTEGER,
    "inference_count": INTEGER,
    "execution_count": INTEGER,
    "inference_stats": by_name(_DURATION),
    "batch_stats": list_of(record({"batch_size": INTEGER, "compute_infer": _DURATION})),
}
STATISTICS = record({"model_stats": list_of(record(_MODEL_STATISTICS))})
