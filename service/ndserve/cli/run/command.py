"""`ndserve run`."""

import gc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ndserve.cli.destination import refuse_overwriting
from ndserve.cli.options import escape, open_as_asked, warn
from ndserve.cli.run.batches import Batch, RunOptions, Source, choose_batch_size, run_batches
from ndserve.cli.run.expect import check_expected, read_expected
from ndserve.cli.run.results import Result, split_steps
from ndserve.cli.run.sequences import SequenceSource
from ndserve.cli.run.sources import Arrays, FileSource, open_source
from ndserve.cli.run.text_outputs import choose_outputs, count_rows_at_once
from ndserve.cli.run.texts import TextSource
from ndserve.cli.run.writers import get_output_format, open_writer, protect_output
from ndserve.core.atomic import open_atomic
from ndserve.core.card import Card
from ndserve.core.errors import InputError, NdserveError
from ndserve.core.table import STRING
from ndserve.formats.array_files import read_arrays, write_arrays
from ndserve.loading.models import start
from ndserve.processing.words import has_step_classes
from ndserve.runtime.engine import Engine

_SOME_SKIPPED = 3
_ROWS_SHOWN = 20


def main(options: Namespace) -> int:
    name, files, blueprint = open_as_asked(options)
    engine = start(blueprint, name, files.version, "auto")
    source = open_source(options, engine)
    _protect_inputs(options, [*blueprint.sources, *files.companions], source)
    if options.output:
        protect_output(options, engine, source)
    names = options.layer or list(engine.card.outputs)
    if isinstance(source, TextSource):
        names = choose_outputs(options, engine.card, has_pairs=source.has_pairs)
    expected = read_expected(options, names)
    wanted = RunOptions([*names, *expected], _read_state(options.state), expected)
    wanted = _choose_findings(
        replace(wanted, dimensions=options.dimensions), options, engine.card, source
    )

    is_single = isinstance(source, Arrays) or (isinstance(source, FileSource) and source.total == 1)
    writes_rows = bool(options.output) or not (is_single or expected)
    matches = True
    if writes_rows and not (expected or options.state):
        _stream(options, engine, source, wanted)
    else:
        matches = _run_whole(options, engine, source, wanted, writes_rows=writes_rows)
    if isinstance(source, TextSource):
        source.warn_of_rows()
    if not matches:
        return 1
    if path := options.output:
        is_misnamed = get_output_format(path) == ".npz" != path.suffix
        hint = " as a .npz; for text, end it in .csv or .jsonl" if is_misnamed else ""
        print(f"wrote {path}{hint}")
    if isinstance(source, FileSource) and source.skipped:
        warn(f"{len(source.skipped)} of {source.total} {source.unit}s were skipped")
        return _SOME_SKIPPED
    return 0


def _run_whole(
    options: Namespace, engine: Engine, source: Source, wanted: RunOptions, *, writes_rows: bool
) -> bool:
    """Run all rows at once, and tell whether they match what is expected."""
    if options.batch_size and (wanted.expected or options.state):
        raise InputError("--expect and --state run all rows at once, so drop --batch-size")
    if isinstance(source, SequenceSource) and options.state and source.total > 1:
        raise InputError(f"--state continues one sequence, and there are {source.total} files")
    # Only files of sequences give more than one.
    runs = list(run_batches(engine, source, wanted, None))
    batch, result = runs[0]
    if writes_rows:
        with open_writer(options, engine) as write:
            for run in runs:
                write(_arrange(options, engine.card, wanted, *run))
    elif not wanted.expected:
        lines = _describe(_arrange(options, engine.card, wanted, batch, result))
        print("\n".join(lines), flush=True)
    if not check_expected(options, engine, runs, wanted):
        return False
    # The state is saved last, so that a run that failed can be repeated from the same state.
    if result.outputs.state is not None:
        with open_atomic(options.state) as file:
            write_arrays(file, result.outputs.state)
    return True


def _arrange(
    options: Namespace, card: Card, wanted: RunOptions, batch: Batch, result: Result
) -> Result:
    """Give a result the rows and the classes that are written."""
    # Only JSON has room for sequences of any length on one line.
    if batch.step_keys is not None and get_output_format(options.output) != "JSON lines":
        axes = {x.name: x.free_axis for x in card.signature.outputs if x.free_axis}
        result = split_steps(result, axes, batch.step_keys)
    if wanted.top:
        result.rank(wanted.top, card)
    return result


def _protect_inputs(options: Namespace, model_files: list[Path], source: Source) -> None:
    read = [*options.inputs, *(options.expect or ()), *model_files]
    read += source.files if isinstance(source, FileSource | SequenceSource) else []
    for written in filter(None, (options.output, options.state)):
        refuse_overwriting(written, read)
    if options.output and options.state and options.output.resolve() == options.state.resolve():
        raise InputError("-o and --state name the same file")


def _choose_findings(
    wanted: RunOptions, options: Namespace, card: Card, source: Source
) -> RunOptions:
    """Text has boxes or class names, where a .npz and a comparison have only the arrays."""
    is_text = get_output_format(options.output) != ".npz" if options.output else not wanted.expected
    kinds = {output.kind for output in card.outputs.values()}
    given = [flag for flag in ("threshold", "iou") if getattr(options, flag) is not None]
    if options.top and not is_text:
        raise InputError("--top is for text, so write a .csv or .jsonl, or print")
    if given and "boxes" not in kinds:
        raise InputError(f"--{given[0]} is for a detector: {card.refusals['detect']}")
    if is_text and "boxes" in kinds and not options.layer:
        if options.top:
            raise InputError("--top is for a classifier; --threshold chooses a detector's boxes")
        return replace(wanted, boxes=(options.threshold, options.iou))
    if given:
        raise InputError(
            f"--{given[0]} is for boxes, so write a .csv or .jsonl, or print; "
            "a .npz, --expect and --layer have the raw arrays"
        )
    if not options.layer and wanted.outputs[0] not in card.outputs:
        if options.top:
            raise InputError(f"--top is for a classifier, and this gives {wanted.outputs[0]}")
        return wanted
    if isinstance(source, TextSource) and any(has_step_classes(x, card) for x in card.outputs):
        kinds.add("classes")
    names_classes = is_text and bool(card.labels) and "classes" in kinds and not options.layer
    return replace(wanted, top=int(names_classes) if options.top is None else options.top)


def _stream(options: Namespace, engine: Engine, source: Source, wanted: RunOptions) -> None:
    if isinstance(source, TextSource):
        usual = count_rows_at_once(engine.card, wanted.outputs, names_classes=bool(wanted.top))
        size = options.batch_size or usual
    else:
        size = options.batch_size or choose_batch_size(engine, source, wanted)
    if size is None and isinstance(source, FileSource | SequenceSource):
        # The files are separate requests, as they would be to the server.
        size = 1
    # With None, tqdm shows the bar only on a terminal. It would garble printed rows.
    make_bar = partial(tqdm, delay=0.5, disable=None if options.output else True)
    with (
        _collect_seldom(),
        open_writer(options, engine) as write,
        make_bar(total=source.total, unit=source.unit, unit_scale=source.unit == "B") as bar,
    ):
        for batch, result in run_batches(engine, source, wanted, size):
            write(_arrange(options, engine.card, wanted, batch, result))
            bar.update(batch.progress - bar.n)


@contextmanager
def _collect_seldom() -> Iterator[None]:
    """A batch has a list for each row, and the collector would search them often for cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _read_state(path: Path | None) -> dict[str, Any] | None:
    if path is None or not path.exists():
        return None if path is None else {}
    arrays = read_arrays(path)
    if "version" not in arrays:
        raise NdserveError(f"{path} is not a state that `ndserve run --state` saved")
    return arrays | {"version": str(arrays["version"])}


def _describe(result: Result) -> Iterator[str]:
    if result.detections is not None:
        for number, found in enumerate(result.detections):
            yield f"image {number}: {len(found)} box(es)"
            for box in found:
                corners = [round(value) for value in box.box]
                yield f"  {escape(box.label)}  confidence {box.confidence:.2f}  {corners}"
        return
    for name, array in result.outputs.items():
        dtype = STRING if array.dtype == object else array.dtype
        yield f"{escape(name)}  {dtype}  {list(array.shape)}"
        yield np.array2string(array, precision=6, suppress_small=True, threshold=200)
        rows = list(result.top[name].describe_rows()) if name in result.top else []
        for number, row in enumerate(rows[:_ROWS_SHOWN], 1):
            place = f"row {number}  " if len(rows) > 1 else ""
            for best in row:
                yield f"  {place}{escape(best['label'])}  score {best['score']:.4g}"
        if len(rows) > _ROWS_SHOWN:
            yield "  ... (-o FILE.csv writes every row)"
