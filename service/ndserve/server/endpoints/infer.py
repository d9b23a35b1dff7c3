"""The Open Inference Protocol's `infer`: what REST and gRPC share, and its form over REST."""

import math
import zlib
from abc import ABC
from codecs import BOM_UTF8

import numpy as np

from ndserve.core.card import FREE, Card
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Prediction
from ndserve.core.source import Array
from ndserve.processing.classes import rank_classes, require_ranking
from ndserve.server.endpoints.endpoint import (
    INLINE_BINARY,
    INLINE_TEXT,
    Decoded,
    Endpoint,
    Response,
)
from ndserve.server.endpoints.queries import Query
from ndserve.tasks.predict import Predict
from ndserve.wire import v2_rest
from ndserve.wire.codecs import check_listed
from ndserve.wire.compression import WRAPPERS
from ndserve.wire.v2 import STATE, Output, V2Request

_JSON_LENGTH = b"inference-header-content-length"


class InferEndpoint(Endpoint[Query], ABC):
    task_type = Predict

    def make_task(self, request: V2Request, *, is_binary: bool) -> Decoded:
        call, self._wanted, self.timeout = request.call, request.outputs, request.timeout
        if not any("classification" in options for options in self._wanted.values()):
            self.inline_bytes = INLINE_BINARY if is_binary else INLINE_TEXT
            self.copies_outputs = is_binary
        # The protocol has no place for the stamp but a tensor, which a caller may well leave out.
        state = call.state and {"version": self.engine.version} | call.state
        # The endpoint may keep `request`, and must not keep the arrays with it.
        sent, call.inputs = call.inputs, {}
        inputs = self.sort_inputs(sent, may_lack_batch_axis=False)
        return Predict(self.engine, call.outputs, state), inputs

    def list_outputs(self, prediction: Prediction) -> list[Output]:
        outputs, wanted = [], self._wanted
        for name, array in prediction.items():
            if name in wanted and (count := wanted[name].get("classification")):
                outputs.append(_classify(name, array, count, self.engine.card))
            else:
                outputs.append(Output.of_array(name, array))
        for name, value in (prediction.state or {}).items():
            if isinstance(value, str):
                outputs.append(Output(STATE + name, "BYTES", (1,), [value.encode()]))
            else:
                outputs.append(Output(STATE + name, "FP32", value.shape, value))
        if strangers := wanted and wanted.keys() - {item.name for item in outputs}:
            raise InputError(f"unknown output {quoted(min(strangers))}")
        return outputs


class RestInferEndpoint(InferEndpoint):
    route, has_fast_path = "infer", True

    def decodes_quickly(self, body: bytes) -> bool:
        return self._measure_json(body) <= INLINE_TEXT and len(body) <= INLINE_BINARY

    def decode(self, body: bytes) -> Decoded:
        card, has_length = self.engine.card, _JSON_LENGTH in self.headers
        body = body if has_length else body.removeprefix(BOM_UTF8)
        try:
            self._asked = v2_rest.decode(body, self._measure_json(body), card, self.engine.limits)
        except InputError as error:
            if not has_length and b'"binary_data_size"' in body[:INLINE_TEXT]:
                raise InputError(
                    "the body has binary tensors, so it needs the header "
                    "Inference-Header-Content-Length, with the length of its JSON in bytes"
                ) from error
            raise
        return self.make_task(self._asked.request, is_binary=self._asked.is_all_binary)

    def encode(self, result: Prediction) -> Response:
        asked, engine, outputs = self._asked, self.engine, self.list_outputs(result)
        listed = (output.values for output in outputs if not asked.is_binary(output.name))
        check_listed(listed, engine.limits, "ask for binary data")
        body, length = v2_rest.encode(asked, engine.name, engine.version, outputs, self.marked_rows)
        # Go and OkHttp name an encoding unasked. Binary tensors stay as they are all the same,
        # since compressing them takes ten times as long and saves little.
        if length is not None:
            return Response(body, "application/octet-stream", ((_JSON_LENGTH, b"%d" % length),))
        encoding = self.headers.get(b"accept-encoding", b"")
        if wrapper := WRAPPERS.get(encoding.decode("latin-1")):
            body = zlib.compress(body, 1, wrapper)
        headers = ((b"content-encoding", encoding),) if wrapper else ()
        return Response(body, "application/json", headers)

    def _measure_json(self, body: bytes) -> int:
        declared = self.headers.get(_JSON_LENGTH)
        if declared is not None and not declared.isdigit():
            raise InputError(f"{_JSON_LENGTH.decode()} is {quoted(declared)}; expected a number")
        return len(body) if declared is None else int(declared[:30])


def _classify(name: str, array: Array, count: int, card: Card) -> Output:
    """As in Triton, all of a row's values compete, and each is written as value:index[:label].

    With no batch axis, which is a first axis of free size, the whole tensor is one row.
    """
    require_ranking(card)
    if array.dtype == object:
        raise InputError(f"the output {quoted(name)} holds strings, which cannot be ranked")
    signature = card.signature
    is_free = all(x.shape[:1] == (FREE,) for x in signature.outputs if x.name == name)
    # Some exporters make the batch axis free only in the input, and leave a 1 in the output.
    has_rows = (
        array.ndim > 1 and signature.inputs[0].shape[:1] == (FREE,) and (is_free or len(array) > 1)
    )
    rows = (
        array.reshape(len(array), math.prod(array.shape[1:]))
        if has_rows
        else array.reshape(1, array.size)
    )
    indices, labels = rank_classes(rows, count), card.get_labels(name)
    names = [f":{label}" for label in labels] if labels and len(labels) == rows.shape[1] else None
    texts = [
        f"{row[index]!s}:{index}{names[index] if names else ''}".encode()
        for row, best in zip(
            rows.view(np.uint8) if rows.dtype == bool else rows, indices, strict=True
        )
        for index in best
    ]
    return Output(name, "BYTES", indices.shape if has_rows else indices.shape[1:], texts)
