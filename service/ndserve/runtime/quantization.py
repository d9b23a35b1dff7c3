"""Turns a float32 export into an int8 one, with onnxruntime's static quantizer."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import onnx
import onnxruntime as ort
from onnx import ModelProto, version_converter
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from ndserve.cli.export.calibration import Data, Feeds
from ndserve.core.errors import ModelError, NdserveError, quoted
from ndserve.formats.onnx.exports import read_record, write_export
from ndserve.formats.onnx.source import read_onnx
from ndserve.runtime.devices import CPU, quiet_options
from ndserve.transforms.graphs import pool_first
from ndserve.transforms.int8 import CARRIERS, PRODUCTS, Choice, choose, fence_pools

# The first with a scale for each channel, and the file version that came with it.
_OPSET, _IR_VERSION = 13, 7


def prepared(model: ModelProto, scratch: Path) -> ModelProto:
    """With normalization folded into convolutions, and each weight a plain initializer."""
    # A weight that is also listed as an input could be overridden, so it would not be folded.
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    if any(item.domain in ("", "ai.onnx") and item.version < _OPSET for item in model.opset_import):
        model = version_converter.convert_version(model, _OPSET)

    options = quiet_options(1)
    # Higher levels bring in operators that only onnxruntime has.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch)
    ort.InferenceSession(model.SerializeToString(), options, [CPU])
    folded = onnx.load(scratch, format="protobuf")
    del folded.opset_import[:]
    folded.opset_import.extend(model.opset_import)
    for number, node in enumerate(folded.graph.node):
        # The quantizer goes by names, and a foreign graph need not have any.
        node.name = f"{node.name or node.op_type}#{number}"
    # In int8 it is a pass of its own over each value.
    pool_first(folded.graph, ["LeakyRelu"])
    return folded


_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def quantize(path: Path, data: Data) -> Choice:
    """Rewrite the export at `path`, whose folder also takes the working files."""
    model, scratch = read_onnx(path), path.with_name("folded.onnx")
    record = read_record(model)
    assert record
    if any(node.op_type in _QUANTIZED for node in model.graph.node):
        raise ModelError("this model is quantized already; start from its float32 source")
    with _as_our_errors():
        model = prepared(model, scratch)
        choice = choose(model.graph)
        fence_pools(model.graph, choice.nodes)
        onnx.save(model, scratch)
        del model
        quantize_static(
            scratch,
            path,
            _Reader(data),
            quant_format=QuantFormat.QDQ,
            op_types_to_quantize=[*PRODUCTS, *CARRIERS],
            nodes_to_quantize=[node.name for node in choice.nodes],
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            # Without VNNI, x86 adds two products in 16 bits, which full weights would saturate.
            # The file may be served on any CPU, so this does not depend on the one at hand.
            reduce_range=True,
            # Merge the ranges after each batch, so that nothing is kept for each.
            extra_options={"CalibStridedMinMax": 1},
        )
    # Fixed scales keep rows apart just where the source does, though the graph may not show it.
    settings = record.settings | {"batching": data.rows_are_apart}
    record = msgspec.structs.replace(record, precision="int8", settings=settings)
    write_export(read_onnx(path), record, path)
    return choice


class _Reader:
    """onnxruntime's CalibrationDataReader, as it is used with a stride of one batch."""

    def __init__(self, data: Data) -> None:
        self._count = sum(1 for _ in data.for_calibrating())
        self._batches = data.for_calibrating()
        self._next: Feeds | None = None

    def __len__(self) -> int:
        return self._count

    def set_range(self, start_index: int, end_index: int) -> None:
        self._next = next(self._batches)

    def get_next(self) -> Feeds | None:
        feeds, self._next = self._next, None
        return feeds


@contextmanager
def _as_our_errors() -> Iterator[None]:
    # The quantizer logs advice on its own interface.
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    except (NdserveError, OSError):
        raise
    except Exception as error:
        raise ModelError(f"onnxruntime cannot quantize the model: {quoted(error, 500)}") from None
    finally:
        logging.disable(before)
