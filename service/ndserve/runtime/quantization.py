"""Turns a float32 ONNX file into an int8 one, with onnxruntime's static quantizer."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx import ModelProto
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from ndserve.core.errors import ModelError, NdserveError, quoted
from ndserve.core.source import Array
from ndserve.runtime.devices import CPU, make_quiet_options
from ndserve.transforms import int8

_Feeds = Mapping[str, Array]


def quantize(path: Path, batches: Callable[[], Iterator[_Feeds]]) -> int8.QuantizedNodes:
    """Rewrite the file at `path`, whose folder also takes the working files.

    `batches` streams the calibration data from its start. It is called more than once.
    """
    model, scratch = onnx.load(path, format="protobuf"), path.with_name("folded.onnx")
    with _translate_errors():
        model = _fold(int8.prepare_for_folding(model), scratch)
        choice = int8.prepare_for_quantizing(model.graph)
        onnx.save(model, scratch)
        del model
        quantize_static(
            scratch,
            path,
            _Reader(batches),
            quant_format=QuantFormat.QDQ,
            op_types_to_quantize=[*int8.PRODUCTS, *int8.CARRIERS],
            nodes_to_quantize=[node.name for node in choice.nodes],
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            # Without VNNI, x86 adds two products in 16 bits, which full weights would saturate.
            # The file may be served on any CPU, so this does not depend on the one at hand.
            reduce_range=True,
            # The ranges are merged after each batch, so that nothing is kept for each.
            extra_options={"CalibStridedMinMax": 1},
        )
    return choice


def _fold(model: ModelProto, scratch: Path) -> ModelProto:
    """Fold normalization into convolutions, and make each weight a plain initializer."""
    options = make_quiet_options(1)
    # Higher levels bring in operators that only onnxruntime has.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch)
    ort.InferenceSession(model.SerializeToString(), options, [CPU])
    folded = onnx.load(scratch, format="protobuf")
    del folded.opset_import[:]
    folded.opset_import.extend(model.opset_import)
    return folded


class _Reader:
    """onnxruntime's CalibrationDataReader, as it is used with a stride of one batch."""

    def __init__(self, batches: Callable[[], Iterator[_Feeds]]) -> None:
        self._count = sum(1 for _ in batches())
        self._batches = batches()
        self._next: _Feeds | None = None

    def __len__(self) -> int:
        return self._count

    def set_range(self, start_index: int, end_index: int) -> None:
        self._next = next(self._batches)

    def get_next(self) -> _Feeds | None:
        feeds, self._next = self._next, None
        return feeds


@contextmanager
def _translate_errors() -> Iterator[None]:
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
