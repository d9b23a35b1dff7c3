"""Turns a float32 export into an int8 one, with onnxruntime's static quantizer."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from ndserve.errors import ModelError, NdserveError, quoted
from ndserve.onnx_files.exports import read_record, write_export
from ndserve.onnx_files.foreign import read_onnx
from ndserve.precision.choosing import CARRIERS, PRODUCTS, Choice, choose
from ndserve.precision.data import Data, Feeds
from ndserve.precision.preparing import fence_pools, prepared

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
