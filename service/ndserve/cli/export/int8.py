"""`ndserve export --precision int8`."""

import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ndserve.cli.export.calibration import CalibrationData
from ndserve.cli.export.measuring import Errors, measure_errors, measure_seconds
from ndserve.cli.options import printable, warn
from ndserve.cli.run.files import open_source
from ndserve.core.atomic import replacing
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.onnx.exports import read_record, write_export
from ndserve.formats.onnx.source import read_onnx
from ndserve.loading.models import open_model, start
from ndserve.runtime.cores import thread_count
from ndserve.runtime.quantization import quantize
from ndserve.transforms.int8 import QuantizedNodes

_LARGE_ERROR = 0.1
_FEW_ROWS = 50


def export_int8(options: Namespace, name: str, blueprint: Blueprint) -> None:
    on_cpu = replace(blueprint, settings=structs.replace(blueprint.settings, device="cpu"))
    engine = start(on_cpu, name, "1", "cpu")
    source = open_source(options, engine)
    # The working files lie beside the output, since the system's own folder may be held in memory.
    with (
        replacing(options.output) as file,
        tempfile.TemporaryDirectory(dir=options.output.parent, prefix=".") as folder,
    ):
        draft = Path(folder, "export.onnx")
        data = CalibrationData(source, engine, options.batch_size)
        request = data.one_request()
        # A shape that the layers refuse gets their message, and not the quantizer's.
        engine.run([engine.make_request(request)])
        blueprint.export(draft)
        size_before = draft.stat().st_size
        choice = _quantize_export(draft, data)
        size_after = draft.stat().st_size
        # What is measured is the file itself, loaded as a server would load it.
        int8 = start(open_model(draft, {})[2], name, "1", "cpu")
        errors = measure_errors(engine, int8, data.for_measuring())
        before, after = measure_seconds([engine, int8], request)
        with draft.open("rb") as made:
            shutil.copyfileobj(made, file)

    shapes = " and ".join(str(list(array.shape)) for array in request.values())
    print(f"{choice.chosen} of {choice.products} convolutions and dense layers are int8")
    print(f"{'':9}{'float32':>14}{'int8':>14}")
    print(f"{'bytes':9}{size_before:>14,}{size_after:>14,}")
    print(f"{'ms a run':9}{before * 1e3:>14.3f}{after * 1e3:>14.3f}")
    print(f"speed: {before / after:.2f}x float32, on {shapes}, with {thread_count()} CPU core(s)")
    print("\n".join(_describe_errors(errors, data)))
    if data.rows < _FEW_ROWS:
        warn(f"{data.rows} row(s) are few to calibrate on; values outside their range are clipped")
    if after >= before:
        warn("int8 is no faster than float32 for this model on this CPU")
    if any(error.relative > _LARGE_ERROR for error in errors.outputs.values()):
        warn(f"the error is over {_LARGE_ERROR:.0%}; check the answers before serving this file")


def _quantize_export(path: Path, data: CalibrationData) -> QuantizedNodes:
    record = read_record(read_onnx(path))
    assert record
    choice = quantize(path, data.for_calibrating)
    # Fixed scales keep rows apart just where the source does, though the graph may not show it.
    settings = record.settings | {"batching": data.rows_are_apart}
    record = structs.replace(record, precision="int8", settings=settings)
    write_export(read_onnx(path), record, path)
    return choice


def _describe_errors(errors: Errors, data: CalibrationData) -> Iterator[str]:
    if data.is_split:
        others = data.rows - errors.rows
        yield f"error on {errors.rows:,} held-out rows, after calibrating on {others:,} others:"
    else:
        yield f"error on the {errors.rows} calibration row(s), which are too few to hold any out:"
    for name, error in errors.outputs.items():
        line = f"  {printable(name)}: {error.relative:.2%} RMS, at most {error.largest:.3g}"
        same = f"; the best class is the same in {error.same_class:,} of {error.rows:,} rows"
        yield line + same if error.rows else line
    if errors.boxes_before or errors.boxes_after:
        yield (
            f"  boxes: {errors.boxes_kept:,} of float32's {errors.boxes_before:,} are found, "
            f"and {errors.boxes_after - errors.boxes_kept:,} other(s)"
        )
