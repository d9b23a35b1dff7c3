"""`ndserve export --precision int8`, which also reports how the answers and the speed change."""

import shutil
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ndserve.cli.export.accuracy import Int8Comparison
from ndserve.cli.export.calibration import CalibrationData
from ndserve.cli.export.samples import SampleTexts
from ndserve.cli.export.speed import describe_speed, measure_seconds
from ndserve.cli.options import warn
from ndserve.cli.run.sources import open_source
from ndserve.core.atomic import open_atomic
from ndserve.core.errors import ModelError, NdserveError
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.onnx.exports import read_record, write_export
from ndserve.formats.onnx.outline import read_onnx
from ndserve.loading.models import open_model, start
from ndserve.runtime.quantization import NEEDS_DATA, LayerCounts, quantize

_FEW_ROWS = 50


def export_int8(options: Namespace, name: str, blueprint: Blueprint) -> None:
    text = blueprint.card.text
    if not (options.inputs or (text and not text.words)):
        raise NdserveError(NEEDS_DATA)
    on_cpu = replace(blueprint, settings=structs.replace(blueprint.settings, device="cpu"))
    engine = start(on_cpu, name, "1", "cpu")
    source = open_source(options, engine) if options.inputs else SampleTexts(engine)
    # The working files lie beside the output, since the system's own folder may be held in memory.
    with (
        open_atomic(options.output) as file,
        tempfile.TemporaryDirectory(dir=options.output.parent, prefix=".") as folder,
    ):
        draft = Path(folder, "export.onnx")
        data = CalibrationData(source, engine, options.batch_size)
        request = data.read_one_request()
        # A shape that the layers refuse gets their message, and not the quantizer's.
        engine.run([engine.make_request(request)])
        blueprint.export(draft)
        size_before = draft.stat().st_size
        counts = _quantize_export(draft, data, optimize=blueprint.settings.optimize)
        size_after = draft.stat().st_size
        # What is measured is the file itself, loaded as a server would load it.
        int8 = start(open_model(draft, {})[2], name, "1", "cpu")
        comparison = Int8Comparison(engine, int8)
        for feeds in data.read_part(held_out=True):
            comparison.add(feeds)
        before, after = measure_seconds([engine, int8], request)
        with draft.open("rb") as made:
            shutil.copyfileobj(made, file)

    print(_describe_layers(counts))
    print(f"{'':9}{'float32':>14}{'int8':>14}")
    print(f"{'bytes':9}{size_before:>14,}{size_after:>14,}")
    print(f"{'ms a run':9}{before * 1e3:>14.3f}{after * 1e3:>14.3f}")
    print(describe_speed(before / after, request))
    print(_describe_rows(data, comparison.rows), *comparison.describe(), sep="\n  ")
    if counts.static and data.rows < _FEW_ROWS:
        warn(f"{data.rows} row(s) are few to calibrate on; values outside their range are clipped")
    if after >= before:
        warn("int8 is no faster than float32 for this model on this CPU")
    if fault := comparison.find_fault():
        warn(f"{fault}; check the answers before serving this file")


def _quantize_export(path: Path, data: CalibrationData, *, optimize: bool) -> LayerCounts:
    model = read_onnx(path)
    record = read_record(model)
    assert record
    batches = data.read_part()
    folder = path.parent
    try:
        model, counts = quantize(model, batches, folder, are_real=data.is_real, optimize=optimize)
    except ModelError:
        # onnxruntime does not say why it could not write its file. One more write to it does.
        for working in folder.iterdir():
            with working.open("ab") as file:
                file.write(bytes(1 << 16))
        raise
    # The scales keep rows apart just where the source does, though the graph may not show it.
    settings = record.settings | {"batching": data.rows_are_apart}
    write_export(model, structs.replace(record, precision="int8", settings=settings), path)
    return counts


def _describe_layers(counts: LayerCounts) -> str:
    chosen = counts.static + counts.per_token
    way = f", {counts.per_token} with a scale for each token" if counts.per_token else ""
    return f"{chosen} of {counts.layers} convolutions and dense layers are int8{way}"


def _describe_rows(data: CalibrationData, measured: int) -> str:
    if not data.is_real:
        return f"error on {measured} built-in texts; give --calibrate to measure it on your own:"
    if data.is_split:
        others = data.rows - measured
        return f"error on {measured:,} held-out rows, after calibrating on {others:,} others:"
    return f"error on the {measured} calibration row(s), which are too few to hold any out:"
