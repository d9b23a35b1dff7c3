"""Runs a source's batches, cut only where that cannot change the result."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast

import numpy as np

from ndserve.cli.run.text_outputs import run_texts
from ndserve.core.card import FREE
from ndserve.core.errors import InputError
from ndserve.core.results import Prediction
from ndserve.core.source import Array
from ndserve.processing.classes import name_best_classes
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.detect import Detect, Detections
from ndserve.tasks.inputs import Inputs, make_request
from ndserve.tasks.predict import Predict
from ndserve.tasks.task import Task
from ndserve.tasks.texts import Texts

# The output tells under this name which texts were cut.
TRUNCATED = "truncated"

_BATCH_BYTES = 16 << 20


@dataclass
class Batch:
    inputs: Inputs | Texts
    # This is the source's progress once the batch is done, in the source's unit.
    progress: int
    # Messages say where the batch lies in the source, unless it is all of it.
    place: str = ""
    # These columns name each row in the output.
    keys: dict[str, list[str]] = field(default_factory=dict)


def gather_keys(rows: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    return {name: [row[name] for row in rows] for name in rows[0]}


class Source(Protocol):
    unit: str
    total: int
    # The size of one row is 0 if the source cannot be cut into rows.
    row_bytes: int

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        """Yield batches of at most `size` rows each, or one with all."""


@dataclass(frozen=True)
class RunOptions:
    outputs: Sequence[str]
    state: dict[str, Any] | None = None
    # The outputs are compared with these saved ones.
    expected: Mapping[str, Array] = field(default_factory=dict)
    # These are the threshold and the iou, if boxes are wanted.
    boxes: tuple[float | None, float | None] | None = None
    top: int = 0
    # Only these many of each vector's first values are wanted.
    dimensions: int | None = None


@dataclass
class Result:
    batch: Batch
    # The count is 0 if the inputs share no first axis.
    rows: int
    outputs: Prediction
    detections: Detections | None = None
    top: dict[str, list[list[dict[str, Any]]]] = field(default_factory=dict)
    # These outputs may have as many rows as the input only by chance.
    unpaired: Collection[str] = ()

    def mark_truncated(self) -> Array | None:
        """Tell for each text whether it was cut. Other inputs never are."""
        if not isinstance(self.batch.inputs, Texts):
            return None
        return np.isin(np.arange(self.rows), self.outputs.truncated)

    def pair_rows(self) -> None:
        """Make sure that each output has one row for each row of the input."""
        for name, array in self.outputs.items():
            if self.rows == 1 and not array.ndim:
                array = self.outputs[name] = array[None]
            if array.shape[:1] != (self.rows,):
                raise InputError(
                    f"the output {name!r} has shape {list(array.shape)}, so not one row for each "
                    "row of the input; write a .npz, with no --batch-size"
                )
            if name in self.unpaired:
                raise InputError(
                    f"the first axis of the output {name!r} may count something else, so it is "
                    "not one row for each row of the input; write a .npz with no --batch-size, "
                    "or pass --batch-size 1 if each row alone gives one"
                )


def choose_batch_size(engine: Engine, source: Source, wanted: RunOptions) -> int | None:
    """Give None if all rows have to run together."""
    if not (source.row_bytes and all(step.independent_rows for step in engine.card.array_steps)):
        return None
    if not engine.batching:
        # Such a model has no other way to take several rows.
        single = all(spec.shape[:1] == (1,) for spec in engine.card.signature.required_inputs)
        return 1 if single else None
    size = max(1, min(engine.card.max_batch_size, _BATCH_BYTES // source.row_bytes))
    # Masks and inner layers have a graph of their own, which is judged only once it is built.
    batch = next(source.read_batches(size))
    assert isinstance(batch.inputs, Inputs)
    request = make_request(engine, batch.inputs, wanted.outputs)
    if request.optional_feeds:
        return None
    if not engine.is_built(request.variant):
        [outputs] = engine.run([request])
        if any(array.shape[:1] != (request.rows,) for array in outputs.values()):
            return None
    return size if engine.can_batch(request.variant) else None


def run_batches(
    engine: Engine, source: Source, wanted: RunOptions, size: int | None
) -> Iterator[Result]:
    for batch in source.read_batches(size):
        try:
            result = _run(engine, batch, wanted)
            if wanted.top:
                result.top = name_best_classes(result.outputs, wanted.top, engine.card)
        except InputError as error:
            place = f"{batch.place}: " if batch.place else ""
            raise InputError(f"{place}{error}{_suggest_batch_size(engine)}") from None
        if size is not None and batch.place:
            result.pair_rows()
        yield result


def _run(engine: Engine, batch: Batch, wanted: RunOptions) -> Result:
    if isinstance(inputs := batch.inputs, Texts):
        return Result(batch, len(inputs.rows), run_texts(inputs, wanted.outputs, wanted.dimensions))
    task: Task[Any] = Predict(engine, wanted.outputs, wanted.state)
    if wanted.boxes:
        task = Detect(engine, *wanted.boxes, outputs=wanted.outputs, state=wanted.state)
    request = task.prepare(inputs)
    [outputs] = engine.run([request])
    # Finishing also applies the outputs' steps, in place.
    found = task.finish(outputs)
    result = Result(batch, request.rows, outputs, cast(Detections, found) if wanted.boxes else None)
    if request.rows > 1 and not engine.can_batch(request.variant):
        result.unpaired = _find_unpaired(engine, request)
    return result


def _find_unpaired(engine: Engine, request: RunRequest) -> set[str]:
    """Our layers' outputs have rows. In an ONNX file, one may count findings, or be transposed."""
    signature = engine.card.signature
    unpaired = set(signature.sized_by_values)
    if not signature.layers and all(x.shape[:1] == (FREE,) for x in signature.required_inputs):
        first = replace(request, feeds={name: x[:1] for name, x in request.feeds.items()})
        with suppress(InputError):
            [alone] = engine.run([first])
            unpaired.update(name for name, y in alone.items() if y.shape[:1] != (1,))
    return unpaired


def _suggest_batch_size(engine: Engine) -> str:
    shape = engine.card.signature.required_inputs[0].shape
    if len(shape) < 2 or shape[0] in (FREE, 1):
        return ""
    return f". For a multiple of {shape[0]} rows, pass --batch-size {shape[0]}"
