"""`ndserve run`."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ndserve.cli.destination import refuse_overwriting
from ndserve.cli.options import open_as_asked, printable, warn
from ndserve.cli.run.expect import matches, read_expected, try_other_scalings
from ndserve.cli.run.files import open_source, open_writer, output_format, protect_output
from ndserve.cli.run.running import Result, Task, results, safe_batch_size
from ndserve.cli.run.sources import Arrays, Pictures, Source
from ndserve.core.atomic import replacing
from ndserve.core.errors import InputError, NdserveError
from ndserve.formats.array_files import read_arrays, write_arrays
from ndserve.loading.models import start
from ndserve.runtime.engine import Engine

_SOME_SKIPPED = 3
_ROWS_SHOWN = 20


def main(options: Namespace) -> int:
    name, files, blueprint = open_as_asked(options)
    engine = start(blueprint, name, files.version, "auto")
    source = open_source(options, engine)
    _protect_inputs(options, [*blueprint.sources, *files.companions], source)
    names = options.layer or [spec.name for spec in engine.card.signature.outputs]
    if options.output:
        protect_output(options, engine, source)
    expected = read_expected(options, names)
    task = Task([*names, *expected], _read_state(options.state))

    many = not (isinstance(source, Arrays) or (isinstance(source, Pictures) and source.total == 1))
    writes = bool(options.output) or (many and not expected)
    if output_format(options.output) != ".npz" if options.output else not expected:
        task = _for_reading(task, options, engine)
    elif options.top:
        raise InputError("--top is for text, so write a .csv or .jsonl, or print")
    _refuse_idle_flags(options, task, engine)
    if writes and not (expected or options.state):
        _stream(options, engine, source, task)
    else:
        if options.batch_size and (expected or options.state):
            raise InputError("--expect and --state run all rows at once, so drop --batch-size")
        [result] = results(engine, source, task, None)
        if writes:
            with open_writer(options, engine) as writer:
                writer.write(result)
        elif not expected:
            print("\n".join(_shown(result)))
        if expected and not matches(result.outputs, expected, options.atol):
            try_other_scalings(options, engine, result, task, expected)
            return 1
        # Last, so that a run that failed can be repeated from the same state.
        if result.outputs.state is not None:
            with replacing(options.state) as file:
                write_arrays(file, result.outputs.state)
    if options.output:
        kind = output_format(options.output)
        unusual = kind == ".npz" and options.output.suffix != kind
        print(
            f"wrote {options.output}" + " as a .npz; for text, end it in .csv or .jsonl" * unusual
        )
    if isinstance(source, Pictures) and source.skipped:
        warn(f"{len(source.skipped)} of {source.total} pictures were skipped")
        return _SOME_SKIPPED
    return 0


def _protect_inputs(options: Namespace, model_files: list[Path], source: Source) -> None:
    read = [*options.inputs, *(options.expect or ()), *model_files]
    read += source.files if isinstance(source, Pictures) else []
    for written in filter(None, (options.output, options.state)):
        refuse_overwriting(written, read)
    if options.output and options.state and options.output.resolve() == options.state.resolve():
        raise InputError("-o and --state name the same file")


def _for_reading(task: Task, options: Namespace, engine: Engine) -> Task:
    """Text has boxes or class names, where a .npz has only the arrays."""
    card = engine.card
    if options.layer:
        return replace(task, top=options.top or 0)
    if card.yolo:
        threshold = 0.5 if options.threshold is None else options.threshold
        return replace(task, boxes=(threshold, 0.4 if options.iou is None else options.iou))
    rows = [
        [n for n in spec.shape[1:] if n != 1] for spec in card.signature.outputs if spec.shape[1:]
    ]
    classes = len(card.labels or ())
    labelled = [classes] in rows or (classes == 2 and [] in rows)
    if options.top is None:
        return replace(task, top=int(labelled), top_is_asked=False)
    return replace(task, top=options.top)


def _refuse_idle_flags(options: Namespace, task: Task, engine: Engine) -> None:
    given = [flag for flag in ("threshold", "iou") if getattr(options, flag) is not None]
    if given and not engine.card.yolo:
        raise InputError(f"--{given[0]} is for a detector, and this model has no YOLO output")
    if options.top and task.boxes:
        raise InputError("--top is for a classifier; --threshold chooses a detector's boxes")
    if given and not task.boxes:
        raise InputError(
            f"--{given[0]} is for boxes, so write a .csv or .jsonl, or print; "
            "a .npz, --expect and --layer have the raw arrays"
        )


def _stream(options: Namespace, engine: Engine, source: Source, task: Task) -> None:
    size = options.batch_size or safe_batch_size(engine, source, task)
    if size is None and isinstance(source, Pictures):
        # Pictures are separate requests, as they would be to the server.
        size = 1
    with (
        open_writer(options, engine) as writer,
        tqdm(
            total=source.total,
            unit=source.unit,
            unit_scale=source.unit == "B",
            delay=0.5,
            # None shows it only on a terminal. It would garble printed rows.
            disable=None if options.output else True,
        ) as bar,
    ):
        for result in results(engine, source, task, size):
            writer.write(result)
            bar.update(result.batch.progress - bar.n)


def _read_state(path: Path | None) -> dict[str, Any] | None:
    if path is None or not path.exists():
        return None if path is None else {}
    arrays = read_arrays(path)
    if "version" not in arrays:
        raise NdserveError(f"{path} is not a state that `ndserve run --state` saved")
    return arrays | {"version": str(arrays["version"])}


def _shown(result: Result) -> Iterator[str]:
    if result.detections is not None:
        for number, found in enumerate(result.detections):
            yield f"image {number}: {len(found)} box(es)"
            for box in found:
                corners = [round(value) for value in box.box]
                yield f"  {printable(box.label)}  confidence {box.confidence:.2f}  {corners}"
        return
    for name, array in result.outputs.items():
        yield f"{printable(name)}  {array.dtype}  {list(array.shape)}"
        yield np.array2string(array, precision=6, suppress_small=True, threshold=200)
        rows = result.top.get(name, [])
        for number, row in enumerate(rows[:_ROWS_SHOWN], 1):
            place = f"row {number}  " if len(rows) > 1 else ""
            for best in row:
                yield f"  {place}{printable(best['label'])}  score {best['score']:.4g}"
        if len(rows) > _ROWS_SHOWN:
            yield "  ... (-o FILE.csv writes every row)"
