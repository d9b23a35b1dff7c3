"""Runs a source's batches, cut only where that cannot change the result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast

from ndserve.cli.run.results import Result
from ndserve.cli.run.text_outputs import run_texts
from ndserve.core.card import FREE, Card
from ndserve.core.errors import InputError
from ndserve.core.results import FILTERED, TRUNCATED
from ndserve.core.source import Array
from ndserve.core.table import STRING
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.detect import Detect, Detections
from ndserve.tasks.inputs import Inputs, make_request
from ndserve.tasks.predict import Predict
from ndserve.tasks.tables import Table
from ndserve.tasks.task import Task
from ndserve.tasks.texts import Texts

_BATCH_BYTES = 16 << 20
# A model of narrow rows runs up to these many at once, with these many values in its widest tensor.
_MOST_ROWS, _MOST_VALUES = 2048, 1 << 17


@dataclass
class Batch:
    inputs: Inputs | Texts
    # This is the source's progress once the batch is done, in the source's unit.
    progress: int
    # Messages say where the batch lies in the source, unless it is all of it.
    place: str = ""
    # These columns name each row in the output.
    keys: dict[str, list[str]] = field(default_factory=dict)
    # The inputs were read from these rows, of which a filter may have dropped some.
    table: Table | None = None
    # The batch is one sequence, and these are the kept cells of its steps.
    step_keys: dict[str, list[str]] | None = None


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


def choose_batch_size(engine: Engine, source: Source, wanted: RunOptions) -> int | None:
    """Give None if all rows have to run together."""
    if not (source.row_bytes and all(step.independent_rows for step in engine.card.array_steps)):
        return None
    if not engine.batching:
        # Such a model has no other way to take several rows.
        single = all(spec.shape[:1] == (1,) for spec in engine.card.signature.required_inputs)
        return 1 if single else None
    size = max(1, min(_count_rows_at_once(engine.card), _BATCH_BYTES // source.row_bytes))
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


def _count_rows_at_once(card: Card) -> int:
    """A narrow row costs less than the Python around a run, so more of them share one."""
    signature = card.signature
    shapes = [x.shape for x in (*signature.required_inputs, *signature.outputs)]
    shapes += [layer.shape for layer in signature.layers]
    uses = [use for x in signature.inputs for use in x.uses]
    # A free text may become a vector as wide as its vocabulary.
    has_texts = any(
        x.dtype == STRING and not (x.uses and all(use.categories for use in x.uses))
        for x in signature.inputs
    )
    is_limited = card.max_batch_size != Card.max_batch_size
    if is_limited or has_texts or any(FREE in x[1:] or len(x) > 2 for x in shapes):
        return card.max_batch_size
    widest = max(1, sum(len(use.categories) for use in uses), *(math.prod(x[1:]) for x in shapes))
    return max(card.max_batch_size, min(_MOST_ROWS, _MOST_VALUES // widest))


def run_batches(
    engine: Engine, source: Source, wanted: RunOptions, size: int | None
) -> Iterator[tuple[Batch, Result]]:
    for batch in source.read_batches(size):
        try:
            result = run_batch(engine, batch, wanted)
        except InputError as error:
            place = f"{batch.place}: " if batch.place else ""
            raise InputError(f"{place}{error}{_suggest_batch_size(engine)}") from None
        if size is not None and batch.place:
            result.pair_rows()
        yield batch, result


def run_batch(engine: Engine, batch: Batch, wanted: RunOptions) -> Result:
    if isinstance(inputs := batch.inputs, Texts):
        outputs = run_texts(
            inputs, wanted.outputs, wanted.dimensions, names_classes=bool(wanted.top)
        )
        result = Result(len(inputs.rows), outputs, batch.keys)
        result.mark(TRUNCATED, outputs.truncated)
        return result
    task: Task[Any] = Predict(engine, wanted.outputs, wanted.state)
    if wanted.boxes:
        task = Detect(engine, *wanted.boxes, outputs=wanted.outputs, state=wanted.state)
    request = task.prepare(inputs)
    [outputs] = engine.run([request])
    # Finishing also applies the outputs' steps, in place.
    found = task.finish(outputs)
    result = Result(request.rows, outputs, batch.keys)
    result.detections = cast(Detections, found) if wanted.boxes else None
    if request.rows > 1 and not engine.can_batch(request.variant):
        result.unpaired = _find_unpaired(engine, request)
    if (table := batch.table) and table.filtered:
        if not task.can_take_turns:
            raise table.refuse_filtered()
        result.rows, result.outputs = table.count, task.add_filtered(found, table)
    if table and engine.card.process:
        result.mark(FILTERED, table.filtered)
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
