"""Runs a source's batches, cut only where that cannot change the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ndserve.batches.sources import Arrays, Batch, Source
from ndserve.card import FREE
from ndserve.classes import labelled_classes
from ndserve.errors import InputError
from ndserve.results import Prediction
from ndserve.runtime.engine import Engine
from ndserve.vision.yolo import Detection

_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Task:
    outputs: Sequence[str]
    state: dict[str, Any] | None = None
    # The threshold and iou, if boxes are wanted.
    boxes: tuple[float, float] | None = None
    top: int = 0


@dataclass
class Result:
    batch: Batch
    # 0 if the inputs share no first axis.
    rows: int
    outputs: Prediction
    detections: list[list[Detection]] | None = None
    top: dict[str, list[list[dict[str, Any]]]] = field(default_factory=dict)

    def require_rows(self) -> None:
        for name, array in self.outputs.items():
            if array.shape[:1] != (self.rows,):
                raise InputError(
                    f"the output {name!r} has shape {list(array.shape)}, so not one row for each "
                    "row of the input; write a .npz, with no --batch-size"
                )


def safe_batch_size(engine: Engine, source: Source, task: Task) -> int | None:
    """None if all rows have to run together."""
    if not source.row_bytes or (
        isinstance(source, Arrays) and not source.has_rows_for(engine.card)
    ):
        return None
    if not engine.metadata()["batching"]:
        # Such a model has no other way to take several rows.
        single = all(spec.shape[:1] == (1,) for spec in engine.card.signature.required_inputs)
        return 1 if single else None
    size = max(1, min(engine.card.max_batch_size, _BATCH_BYTES // source.row_bytes))
    # Masks and inner layers have a graph of their own, which is judged only once it is built.
    batch = next(source.batches(size))
    request = engine.request(batch.inputs, task.outputs)
    if not engine.is_built(request.variant):
        [outputs] = engine.run([request])
        if any(array.shape[:1] != (request.rows,) for array in outputs.values()):
            return None
    return size if engine.batches(request.variant) else None


def results(engine: Engine, source: Source, task: Task, size: int | None) -> Iterator[Result]:
    for batch in source.batches(size):
        try:
            result = _run(engine, batch, task)
        except InputError as error:
            place = f"{batch.place}: " if batch.place else ""
            raise InputError(f"{place}{error}{_fixed_size_hint(engine)}") from None
        if size is not None and batch.place:
            result.require_rows()
        yield result


def _run(engine: Engine, batch: Batch, task: Task) -> Result:
    request = engine.request(batch.inputs, task.outputs, task.state)
    result = Result(batch, request.rows, engine.run([request])[0])
    if task.boxes:
        _, decode = engine.detection(batch.inputs, *task.boxes, batch.frames)
        result.detections = decode(result.outputs)
    if task.top:
        result.top = labelled_classes(result.outputs, task.top, engine.card)
    return result


def _fixed_size_hint(engine: Engine) -> str:
    shape = engine.card.signature.required_inputs[0].shape
    if len(shape) < 2 or shape[0] in (FREE, 1):
        return ""
    return f". For a multiple of {shape[0]} rows, pass --batch-size {shape[0]}"
