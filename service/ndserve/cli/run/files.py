"""Opens what `ndserve run` reads and writes, each by its kind."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ndserve.cli import destination
from ndserve.cli.flags.models import TABLE_FLAGS
from ndserve.cli.options import warn
from ndserve.cli.run.columns import ColumnSelection
from ndserve.cli.run.csv_text import CsvText, Dialect
from ndserve.cli.run.npz_writer import NpzWriter
from ndserve.cli.run.sources import Arrays, Files, Source
from ndserve.cli.run.tables import Table
from ndserve.cli.run.text_writers import CsvWriter, JsonLinesWriter
from ndserve.core.errors import InputError
from ndserve.core.signatures import ARRAY_START, ZIP_ENTRY_MAGIC, read_head
from ndserve.formats.array_files import read_named
from ndserve.loading.samples import is_for_file_step
from ndserve.runtime.engine import Engine
from ndserve.tasks.inputs import add_batch_axis

_TABLES = (".csv", ".tsv", ".txt")
_FORMATS = {".csv": "CSV", ".tsv": "CSV", ".jsonl": "JSON lines", ".ndjson": "JSON lines"}


def get_output_format(path: Path) -> str:
    return _FORMATS.get(path.suffix.lower(), ".npz")


def open_source(options: Namespace, engine: Engine) -> Source:
    card, paths = engine.card, [Path(argument) for argument in options.inputs]
    if card.first_input.kind != "file" and any(map(_is_table, paths)):
        if len(paths) > 1:
            raise InputError(f"got {len(paths)} files; a CSV must come alone")
        lists = (options.columns, options.keep, options.skip)
        choice = ColumnSelection(options.header, *(entries or () for entries in lists))
        return Table(CsvText(paths[0], _read_dialect(options)), choice, card, options.shape, warn)
    if given := [flag for flag in TABLE_FLAGS if getattr(options, flag) is not None]:
        paths[0].stat()
        raise InputError(f"--{given[0].replace('_', '-')} is for a .csv, .tsv or .txt input")
    if any(path.is_dir() or is_for_file_step(path, card) for path in paths):
        return Files(paths, card, warn)
    arrays = read_named(options.inputs, list(card.inputs), "input", mapped=True)
    stateful = getattr(options, "state", None) is not None
    if not any(processing.steps for processing in card.inputs.values()):
        arrays = add_batch_axis(arrays, card.signature, stateful=stateful)
    return Arrays(arrays)


def protect_output(options: Namespace, engine: Engine, source: Source) -> None:
    """An output that exists has to be an earlier run's, of the same format."""
    kind = get_output_format(options.output)
    outputs = [*engine.card.outputs, *engine.offered]
    recognise: destination.Recogniser
    if kind == "CSV":
        keys = source.kept if isinstance(source, Table) else ["file"]
        recognise = partial(destination.is_table_of_results, outputs, keys, options.encoding)
    elif kind == "JSON lines":
        recognise = destination.starts_like(rb'\{[^\n]*?"(outputs|detections)":')
    else:
        recognise = partial(destination.is_npz_of_results, outputs)
    destination.refuse_other_kinds(
        options.output, f"a {kind} file of this model's results", recognise
    )


@contextmanager
def open_writer(
    options: Namespace, engine: Engine
) -> Iterator[CsvWriter | JsonLinesWriter | NpzWriter]:
    """With no output file, CSV is printed."""
    path, dialect, labels = options.output, _read_dialect(options), engine.card.labels or ()
    writer: CsvWriter | JsonLinesWriter | NpzWriter
    if path is None:
        with closing(CsvWriter(sys.stdout.buffer, labels, dialect)) as writer:
            yield writer
        return
    if path.suffix.lower() == ".tsv":
        dialect = replace(dialect, delimiter="\t")
    with destination.replacing_rows(path, warn) as file:
        match get_output_format(path):
            case "CSV":
                writer = CsvWriter(file, labels, dialect)
            case "JSON lines":
                writer = JsonLinesWriter(file)
            case _:
                written = Path(file.name)
                writer = NpzWriter(file, written.parent if written.is_file() else None)
        with closing(writer):
            yield writer


def _read_dialect(options: Namespace) -> Dialect:
    return Dialect(options.encoding, options.delimiter, options.decimal, options.skip_lines or 0)


def _is_table(path: Path) -> bool:
    """DL4J users call an array's file anything, so the name alone does not settle it."""
    if path.suffix.lower() not in _TABLES or not path.is_file():
        return False
    head = read_head(path)
    return not (ARRAY_START.match(head) or head.startswith(ZIP_ENTRY_MAGIC))
