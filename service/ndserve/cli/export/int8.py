"""`ndserve export --precision int8`, which also reports how the answers and the speed change."""

import math
import shutil
import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from msgspec import structs

from ndserve.cli.export.calibration import CalibrationData, Feeds, count_rows
from ndserve.cli.options import escape, warn
from ndserve.cli.run.sources import open_source
from ndserve.core.atomic import open_atomic
from ndserve.core.card import DetectorSpec
from ndserve.core.errors import ModelError, quoted
from ndserve.core.results import Detection
from ndserve.core.source import Array
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.onnx.exports import read_record, write_export
from ndserve.formats.onnx.source import read_onnx
from ndserve.loading.models import open_model, start
from ndserve.processing.classes import has_classes
from ndserve.processing.pictures.preparation import find_frame
from ndserve.runtime.cores import count_threads
from ndserve.runtime.engine import Engine
from ndserve.runtime.quantization import quantize
from ndserve.tasks.detect import make_decoder
from ndserve.transforms.int8 import QuantizedNodes

_LARGE_ERROR = 0.1
_FEW_ROWS = 50
# At this overlap, two boxes are usually taken for the same.
_SAME_BOX = 0.5
_FEWEST_ROUNDS, _MOST_ROUNDS, _TIMING_SECONDS = 9, 300, 2.0


@dataclass
class _OutputError:
    largest: float = 0.0
    # These count the rows of scores, and those among them that kept their best class.
    rows: int = 0
    same_class: int = 0
    _error_squares: float = 0.0
    _value_squares: float = 0.0

    @property
    def relative(self) -> float:
        """The root mean square of the error, over that of the float32 values."""
        if not self._value_squares:
            return math.inf if self._error_squares else 0.0
        return math.sqrt(self._error_squares / self._value_squares)

    def add(self, want: Array, got: Array, *, is_ranked: bool) -> None:
        finite = np.isfinite(want)
        values = want[finite].astype(np.float64)
        errors = np.abs(got[finite] - values)
        self.largest = max(self.largest, errors.max(initial=0))
        self._error_squares += float(errors @ errors)
        self._value_squares += float(values @ values)
        if is_ranked and want[0].size > 1:
            want, got = want.reshape(len(want), -1), got.reshape(len(got), -1)
            self.rows += len(want)
            self.same_class += int(np.sum(want.argmax(axis=1) == got.argmax(axis=1)))


@dataclass
class _Errors:
    rows: int = 0
    outputs: dict[str, _OutputError] = field(default_factory=lambda: defaultdict(_OutputError))
    # These count a detector's boxes in float32, in int8, and in both.
    boxes_before: int = 0
    boxes_after: int = 0
    boxes_kept: int = 0
    # Each is between a row's vector in float32 and in int8.
    cosines: list[float] = field(default_factory=list)

    def find_largest(self, detector: DetectorSpec | None) -> float:
        """Boxes in rows may change places, so their outputs are judged by the boxes that differ."""
        shares = {name: error.relative for name, error in self.outputs.items()}
        if detector and not detector.grid and (most := max(self.boxes_before, self.boxes_after)):
            shares |= dict.fromkeys(detector.outputs, 1 - self.boxes_kept / most)
        return max(shares.values(), default=0)


def export_int8(options: Namespace, name: str, blueprint: Blueprint) -> None:
    on_cpu = replace(blueprint, settings=structs.replace(blueprint.settings, device="cpu"))
    engine = start(on_cpu, name, "1", "cpu")
    source = open_source(options, engine)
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
        choice = _quantize_export(draft, data)
        size_after = draft.stat().st_size
        # What is measured is the file itself, loaded as a server would load it.
        int8 = start(open_model(draft, {})[2], name, "1", "cpu")
        errors = _measure_errors(engine, int8, data.read_part(held_out=True))
        before, after = _measure_seconds([engine, int8], request)
        with draft.open("rb") as made:
            shutil.copyfileobj(made, file)

    shapes = " and ".join(str(list(array.shape)) for array in request.values())
    print(f"{choice.chosen} of {choice.products} convolutions and dense layers are int8")
    print(f"{'':9}{'float32':>14}{'int8':>14}")
    print(f"{'bytes':9}{size_before:>14,}{size_after:>14,}")
    print(f"{'ms a run':9}{before * 1e3:>14.3f}{after * 1e3:>14.3f}")
    print(f"speed: {before / after:.2f}x float32, on {shapes}, with {count_threads()} CPU core(s)")
    print("\n".join(_describe_errors(errors, data)))
    if data.rows < _FEW_ROWS:
        warn(f"{data.rows} row(s) are few to calibrate on; values outside their range are clipped")
    if after >= before:
        warn("int8 is no faster than float32 for this model on this CPU")
    if errors.find_largest(engine.card.detector) > _LARGE_ERROR:
        warn(f"the error is over {_LARGE_ERROR:.0%}; check the answers before serving this file")


def _quantize_export(path: Path, data: CalibrationData) -> QuantizedNodes:
    record = read_record(read_onnx(path))
    assert record
    choice = quantize(path, data.read_part)
    # Fixed scales keep rows apart just where the source does, though the graph may not show it.
    settings = record.settings | {"batching": data.rows_are_apart}
    record = structs.replace(record, precision="int8", settings=settings)
    write_export(read_onnx(path), record, path)
    return choice


def _describe_errors(errors: _Errors, data: CalibrationData) -> Iterator[str]:
    if data.is_split:
        others = data.rows - errors.rows
        yield f"error on {errors.rows:,} held-out rows, after calibrating on {others:,} others:"
    else:
        yield f"error on the {errors.rows} calibration row(s), which are too few to hold any out:"
    for name, error in errors.outputs.items():
        line = f"  {escape(name)}: {error.relative:.2%} RMS, at most {error.largest:.3g}"
        same = f"; the best class is the same in {error.same_class:,} of {error.rows:,} rows"
        yield line + same if error.rows else line
    if cosines := errors.cosines:
        mean, least = np.mean(cosines), np.min(cosines)
        yield f"  cosine with float32's vectors: {mean:.4f} on average, {least:.4f} at the least"
    if errors.boxes_before or errors.boxes_after:
        yield (
            f"  boxes: {errors.boxes_kept:,} of float32's {errors.boxes_before:,} are found, "
            f"and {errors.boxes_after - errors.boxes_kept:,} other(s)"
        )


def _measure_errors(source: Engine, int8: Engine, batches: Iterable[Feeds]) -> _Errors:
    errors, vectors = _Errors(), source.card.added_outputs
    names = [*source.card.outputs, *vectors]
    for feeds in batches:
        want, got = (x.run([x.make_request(feeds, names)])[0] for x in (source, int8))
        for name in vectors:
            errors.cosines += _compute_cosines(want[name], got[name]).tolist()
        errors.rows += count_rows(feeds)
        for name, values in want.items():
            if got[name].shape != values.shape:
                raise ModelError(f"in int8, the output {quoted(name)} changes its shape")
            if (np.isfinite(values) & ~np.isfinite(got[name])).any():
                raise ModelError(f"in int8, the output {quoted(name)} holds NaN or infinity")
            # A model of text says which of its outputs has classes, and a vector has none.
            may_rank = not source.card.text or name in source.card.activations
            is_ranked = may_rank and has_classes(name, values.shape, source.card)
            errors.outputs[name].add(values, got[name], is_ranked=is_ranked)
        if source.card.detector:
            decoder, frames = make_decoder(source), [find_frame(source.card, feeds)]
            found = (decoder.decode(answer, frames) for answer in (want, got))
            for before, after in zip(*found, strict=True):
                errors.boxes_before += len(before)
                errors.boxes_after += len(after)
                errors.boxes_kept += _count_matches([*before.values()], [*after.values()])
    return errors


def _compute_cosines(first: Array, second: Array) -> Any:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.sum(first * second, axis=1) / np.maximum(lengths, np.finfo(np.float32).tiny)


def _measure_seconds(engines: Sequence[Engine], feeds: Feeds) -> list[float]:
    """Give the median time of a run on each. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in engines]
    requests = [[engine.make_request(feeds)] for engine in engines]
    end = perf_counter() + _TIMING_SECONDS
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and perf_counter() > end:
            break
        for engine, request, own in zip(engines, requests, times, strict=True):
            started = perf_counter()
            engine.run(request)
            own.append(perf_counter() - started)
    return [median(own) for own in times]


def _count_matches(before: Sequence[Detection], after: Sequence[Detection]) -> int:
    boxes = np.reshape([found.box for found in after], (-1, 4))
    classes = np.array([found.class_index for found in after])
    areas, free = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), np.ones(len(after), bool)
    for found in before:
        low, high = np.split(np.array(found.box), 2)
        sides = np.minimum(boxes[:, 2:], high) - np.maximum(boxes[:, :2], low)
        shared = sides.clip(0).prod(axis=1)
        same = shared >= _SAME_BOX * (areas + np.prod(high - low) - shared)
        free[np.flatnonzero(same & free & (classes == found.class_index))[:1]] = False
    return int(np.sum(~free))
