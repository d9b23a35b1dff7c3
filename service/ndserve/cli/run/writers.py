"""Writes the results of `ndserve run` as CSV, JSON lines or a .npz."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from ndserve.cli import destination
from ndserve.cli.options import warn
from ndserve.cli.run.batches import Source
from ndserve.cli.run.csv_writer import CsvWriter
from ndserve.cli.run.npz_writer import NpzWriter
from ndserve.cli.run.results import FILE, Result, rename_key
from ndserve.cli.run.text_outputs import RELEVANCE
from ndserve.cli.run.texts import TextSource
from ndserve.core.atomic import open_atomic
from ndserve.core.results import FILTERED, TRUNCATED, describe_detection
from ndserve.core.signatures import read_head
from ndserve.core.source import Array
from ndserve.runtime.engine import Engine

_FORMATS = {".csv": "CSV", ".tsv": "CSV", ".jsonl": "JSON lines", ".ndjson": "JSON lines"}
# orjson writes a row of up to these many values sooner as a list than as an array.
_FEW_VALUES = 16


def get_output_format(path: Path | None) -> str:
    """With no output file, CSV is printed."""
    return _FORMATS.get(path.suffix.lower(), ".npz") if path else "CSV"


def protect_output(options: Namespace, engine: Engine, source: Source) -> None:
    """An output that exists has to be an earlier run's, of the same format."""
    kind = get_output_format(options.output)
    outputs = [*engine.card.outputs, *engine.offered]
    keys = [*getattr(source, "kept", [FILE]), *([FILTERED] if engine.card.process else [])]
    if isinstance(source, TextSource):
        outputs += [*engine.card.added_outputs, RELEVANCE, TRUNCATED]
    is_ours = {
        "CSV": partial(_is_table_of_results, outputs, keys, options.encoding),
        "JSON lines": partial(destination.matches_start, rb'\{[^\n]*?"(outputs|detections)":'),
        ".npz": partial(destination.is_npz_of_results, outputs),
    }[kind]
    expected = f"a {kind} file of this model's results"
    destination.refuse_other_kinds(options.output, expected, is_ours)


@contextmanager
def open_writer(options: Namespace, engine: Engine) -> Iterator[Callable[[Result], None]]:
    """Give the function that writes each batch's result."""
    path = options.output
    with _replace_or_keep_rows(path) if path else nullcontext(sys.stdout.buffer) as file:
        try:
            match get_output_format(path):
                case "CSV":
                    yield CsvWriter(file, engine.card.labels or (), options).write
                case "JSON lines":
                    yield partial(_write_json_lines, file)
                case _:
                    with closing(NpzWriter(file)) as writer:
                        yield writer.write
        finally:
            file.flush()


@contextmanager
def _replace_or_keep_rows(path: Path) -> Iterator[IO[bytes]]:
    """After a failure the old file is as it was, and what was written is in PATH.partial."""
    draft, has_begun = destination.get_partial_path(path), False
    try:
        with open_atomic(path, partial=draft) as file:
            has_begun = True
            yield file
    finally:
        if has_begun and draft.is_file():
            warn(f"{path} was not written; the rows that were done are in {draft}")


def _write_json_lines(file: IO[bytes], result: Result) -> None:
    """Each line has the row's keys, and its part of what the server would answer."""
    result.pair_rows()
    parts: dict[str, Iterable[Any]] = {}
    if result.detections is None:
        parts["outputs"] = _zip_rows({name: _list_rows(y) for name, y in result.outputs.items()})
    else:
        parts["detections"] = (list(map(describe_detection, row)) for row in result.detections)
    if result.top:
        parts["top"] = _zip_rows({name: x.describe_rows() for name, x in result.top.items()})
    parts |= {name: mark.tolist() for name, mark in result.marks.items()}
    keys = {rename_key(key, parts): cells for key, cells in result.keys.items()}
    lines = list(_zip_rows(keys | parts))
    for row in np.flatnonzero(result.marks.get(FILTERED, ())).tolist():
        lines[row]["outputs"] = dict.fromkeys(result.outputs)
        lines[row] |= {"top": {name: [] for name in result.top}} if result.top else {}
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    file.write(b"".join([orjson.dumps(line, option=options) for line in lines]))


def _zip_rows(columns: dict[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _list_rows(array: Array) -> Any:
    if array.dtype.kind in "OU":
        return array.tolist()
    array = np.ascontiguousarray(array)
    if array[0:1].size > _FEW_VALUES:
        return array
    # `tolist` would give a float32 the digits of a float64.
    return orjson.loads(orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY))


def _is_table_of_results(
    outputs: Collection[str], keys: Collection[str], encoding: str | None, path: Path
) -> bool:
    """Its header has columns that only results have, or else nothing but results and `keys`.

    A table for training may well have a column `y`, and a model an output of that name.
    """
    head = read_head(path, destination.HEAD_BYTES).decode(encoding or "utf-8", "replace")
    header = head.lstrip("\ufeff").partition("\n")[0]
    if re.search(r"top1_label\W|probability\Wx1\Wy1\Wx2\Wy2\s*$", header):
        return True
    result = rf"(?<!\w)({_join_names(outputs)})(_\d+)*(?!\w)"
    rest, count = re.subn(result, "", header)
    rest = re.sub(rf"(input_)?({_join_names(keys)})", "", rest)
    return bool(count) and not re.search(r"\w", rest)


def _join_names(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
