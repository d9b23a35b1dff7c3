"""`ndserve run`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ndserve.array_files import read_arrays, read_named, write_arrays
from ndserve.batches.destination import refuse_overwriting, replacing
from ndserve.batches.pictures import Pictures
from ndserve.batches.running import Result, Task, results, safe_batch_size
from ndserve.batches.sources import Arrays, Source
from ndserve.cli.options import open_as_asked, printable, settings_of, warn
from ndserve.cli.run_files import open_source, open_writer, output_format
from ndserve.errors import InputError, NdserveError
from ndserve.folders import ModelFiles, revision
from ndserve.loading import load, start
from ndserve.runtime.engine import Engine
from ndserve.samples import compare
from ndserve.source import Array

_SOME_SKIPPED = 3
_ROWS_SHOWN = 20


def main(options: Namespace) -> int:
    name, files, blueprint = open_as_asked(options)
    stamp = revision(files) if options.state else None
    engine = start(blueprint, name, files.version, "auto", revision=stamp)
    source = open_source(options, engine)
    _protect_inputs(options, files, source)
    names = options.layer or [spec.name for spec in engine.card.signature.outputs]
    saved = read_named(options.expect or (), names, "output")
    # An earlier run's .npz also holds file names and kept columns.
    expected = {key: x for key, x in saved.items() if key in names or x.dtype.kind != "U"}
    if saved and not expected:
        raise InputError("the files of --expect hold text and no output")
    task = Task([*names, *expected], _read_state(options.state))

    many = not (isinstance(source, Arrays) or (isinstance(source, Pictures) and source.total == 1))
    writes = bool(options.output) or (many and not expected)
    if output_format(options.output) != ".npz" if options.output else not expected:
        task = _for_reading(task, options, engine)
    elif options.top:
        raise InputError("--top is for text, so write a .csv or .jsonl, or print")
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
        if expected and not _matches(result.outputs, expected, options.atol):
            _try_without_normalizer(options, engine, result, task, expected)
            return 1
        # Last, so that a run that failed can be repeated from the same state.
        if result.outputs.state is not None:
            with replacing(options.state, warn) as file:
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


def _protect_inputs(options: Namespace, files: ModelFiles, source: Source) -> None:
    arguments = [*options.inputs, *(options.expect or ())]
    read = [*arguments, *(argument.partition("=")[2] for argument in arguments)]
    read += [files.model, *files.companions]
    read += source.files if isinstance(source, Pictures) else []
    for written in filter(None, (options.output, options.state)):
        refuse_overwriting(written, filter(None, read))
    if options.output and options.state and options.output.resolve() == options.state.resolve():
        raise InputError("-o and --state name the same file")


def _for_reading(task: Task, options: Namespace, engine: Engine) -> Task:
    """Text has boxes or class names, where a .npz has only the arrays."""
    card = engine.card
    if options.layer:
        return replace(task, top=options.top or 0)
    if card.yolo:
        return replace(task, boxes=(options.threshold, options.iou))
    rows = [
        [n for n in spec.shape[1:] if n != 1] for spec in card.signature.outputs if spec.shape[1:]
    ]
    classes = len(card.labels or ())
    labelled = [classes] in rows or (classes == 2 and [] in rows)
    return replace(task, top=int(labelled) if options.top is None else options.top)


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


def _matches(outputs: Mapping[str, Array], expected: Mapping[str, Array], atol: float) -> bool:
    verdicts = {name: compare(outputs[name], want, atol) for name, want in expected.items()}
    for name, (_, report) in verdicts.items():
        print(f"{printable(name)}: {report}")
    return all(matches for matches, _ in verdicts.values())


def _try_without_normalizer(
    options: Namespace,
    engine: Engine,
    result: Result,
    task: Task,
    expected: Mapping[str, Array],
) -> None:
    scaling = engine.metadata()["scaling"]
    if not any(scaling.values()):
        return
    raw = load(options.model, settings=settings_of(options) | {"normalize": False})
    if raw.metadata["scaling"] == scaling:
        return
    again = raw.predict(result.batch.inputs, outputs=task.outputs, state=task.state)
    if all(compare(again[name], want, options.atol)[0] for name, want in expected.items()):
        print(
            "They match with normalize = false: these outputs were saved without the "
            "normalizer, as DL4J's output() gives them. Pass --set normalize=false."
        )
    else:
        print("Switching the normalizer off does not help.")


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
