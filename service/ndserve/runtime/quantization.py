"""Turns a float32 model into an int8 one. onnxruntime folds it, and runs the calibration data."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import onnx
import onnxruntime as ort
from onnx import ModelProto, ValueInfoProto

from ndserve.core.errors import ModelError, NdserveError, quoted
from ndserve.core.source import Array
from ndserve.runtime.cores import count_threads
from ndserve.runtime.devices import CPU, make_quiet_options
from ndserve.transforms.graphs import pool_first
from ndserve.transforms.int8.editor import Int8Editor
from ndserve.transforms.int8.per_token import has_attention, quantize_per_token
from ndserve.transforms.int8.preparation import prepare_model
from ndserve.transforms.int8.products import choose_products, find_products
from ndserve.transforms.int8.region import find_region, list_rounded
from ndserve.transforms.int8.static import quantize_region
from ndserve.transforms.int8.statistics import CalibrationStatistics

NEEDS_DATA = "--precision int8 needs --calibrate DATA, with inputs like real ones"

_Batches = Iterable[Mapping[str, Array]]


class LayerCounts(NamedTuple):
    # These count the convolutions and dense layers, and those that are int8 in either way.
    layers: int
    static: int
    per_token: int


def quantize(
    model: ModelProto, batches: _Batches, folder: Path, *, are_real: bool, optimize: bool
) -> tuple[ModelProto, LayerCounts]:
    """Fixed scales need batches that `are_real`. `folder` takes a working file."""
    with _translate_errors():
        model = _fold(prepare_model(model, optimize=optimize), folder / "folded.onnx")
        graph = model.graph
        # In int8, a LeakyRelu is a pass of its own over each value.
        pool_first(graph, ["LeakyRelu"])
        products = find_products(graph)
        chosen = choose_products(graph, products)
        per_token = [x for x in chosen if x.is_dense] if has_attention(graph) else []
        static = [x for x in chosen if x not in per_token] if are_real else []
        if not (per_token or static):
            raise ModelError(f"this model is no transformer, so {NEEDS_DATA}")
        region = find_region(graph, static)
        statistics = CalibrationStatistics([*per_token, *static], list_rounded(graph, region))
        _calibrate(model, batches, statistics)
        editor = Int8Editor(model)
        quantize_region(editor, region, static, statistics)
        quantize_per_token(editor, per_token, statistics)
        editor.finish()
    return model, LayerCounts(len(products), len(static), len(per_token))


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


def _calibrate(model: ModelProto, batches: _Batches, statistics: CalibrationStatistics) -> None:
    names, outputs = statistics.list_values(), model.graph.output
    own = [y.name for y in outputs]
    outputs.extend(ValueInfoProto(name=name) for name in names if name not in own)
    options = make_quiet_options(count_threads())
    session = ort.InferenceSession(model.SerializeToString(), options, [CPU])
    del outputs[len(own) :]
    for feeds in batches:
        statistics.add(dict(zip(names, session.run(names, feeds), strict=True)))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """onnx and onnxruntime raise errors of many kinds, with no base in common."""
    try:
        yield
    except (NdserveError, OSError):
        raise
    except Exception as error:
        raise ModelError(f"cannot quantize the model: {quoted(error, 500)}") from None
