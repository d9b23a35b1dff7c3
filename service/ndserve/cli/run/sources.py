"""Opens the inputs of `ndserve run` as a source of batches: texts, rows, arrays or files."""

import math
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import msgspec
import numpy as np

from ndserve.cli.flags import TABLE_FLAGS, TEXT_FLAGS
from ndserve.cli.options import warn
from ndserve.cli.run.batches import Batch, Source
from ndserve.cli.run.folders import format_path, walk, warn_of_skipped
from ndserve.cli.run.results import FILE
from ndserve.cli.run.sequences import SequenceSource
from ndserve.cli.run.tables import TABLE_SUFFIXES, open_rows
from ndserve.cli.run.texts import TextSource, holds_tokens
from ndserve.core.card import Card
from ndserve.core.errors import InputError, listed
from ndserve.core.source import Array
from ndserve.formats.array_files import copy_rows, read_named
from ndserve.formats.text_files import JSON_SUFFIXES, is_text_file
from ndserve.loading.samples import is_for_file_step, split_arguments
from ndserve.runtime.engine import Engine
from ndserve.tasks.files import Files, join_rows, list_shapes
from ndserve.tasks.inputs import Inputs, add_batch_axis
from ndserve.tasks.texts import require_text
from ndserve.wire.csv.options import TableOptions

_TEXT_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES)
# A file that is named as a picture and is not one is damaged, and not just some other file.
_PICTURE_SUFFIXES = set(".jpg .jpeg .png .webp .bmp .gif .tif .tiff .heic .heif .avif".split())


def open_source(options: Namespace, engine: Engine) -> Source:
    card, paths = engine.card, [Path(argument) for argument in options.inputs]
    table = msgspec.convert(options, TableOptions, from_attributes=True)
    if card.main_input.kind == "text" and any(is_text_file(x, _TEXT_SUFFIXES) for x in paths):
        if len(paths) > 1:
            raise InputError(f"got {len(paths)} files; a file of texts must come alone")
        if not holds_tokens(paths[0], table, card):
            return TextSource(paths[0], table, engine, options.prompt, options.query)
    if given := [flag for flag in TEXT_FLAGS if getattr(options, flag, None) is not None]:
        paths[0].stat()
        require_text(engine, f"--{given[0]}")
        raise InputError(f"--{given[0]} is for texts, in one of {listed(_TEXT_SUFFIXES)}")
    if rows := open_tables(options, engine):
        return rows
    if given := [flag for flag in TABLE_FLAGS if getattr(options, flag) is not None]:
        paths[0].stat()
        raise InputError(f"--{given[0].replace('_', '-')} is for a .csv, .tsv or .txt input")
    files, others = split_arguments(card, options.inputs)
    if files:
        return FileSource(files, others, card)
    arrays = read_named(options.inputs, list(card.inputs), "input", mapped=True)
    stateful = getattr(options, "state", None) is not None
    if not any(processing.steps for processing in card.inputs.values()):
        arrays = add_batch_axis(arrays, card.signature, stateful=stateful)
    return Arrays(arrays, card)


def open_tables(options: Namespace, engine: Engine) -> Source | None:
    """Open the inputs as rows or as sequences, if they are tables."""
    card, paths = engine.card, [Path(argument) for argument in options.inputs]
    table = msgspec.convert(options, TableOptions, from_attributes=True)
    has_steps = card.find_time_axis(card.main_spec) is not None
    if has_steps and any(path.is_dir() for path in paths):
        return SequenceSource(paths, table, engine)
    if not card.main_input.file_step and paths[0].is_dir() and any(paths[0].glob("*.[ct]sv")):
        raise InputError(
            f"{paths[0]} is a folder of tables, which only a model of sequences takes; "
            "run each file by itself"
        )
    if card.main_input.kind == "file" or not any(is_text_file(x, _TEXT_SUFFIXES) for x in paths):
        return None
    if "texts" in card.refusals and not card.table:
        is_plain = paths[0].suffix.lower() == ".txt" and table == TableOptions()
        has_lines = is_plain and not holds_tokens(paths[0], table, card)
        if has_lines or is_text_file(paths[0], JSON_SUFFIXES):
            raise InputError(card.refusals["texts"])
    # A model's names are those of one step's columns.
    if options.sequence or (has_steps and (card.table or len(paths) > 1)):
        return SequenceSource(paths, table, engine)
    if len(paths) > 1:
        raise InputError(f"got {len(paths)} files; a CSV or a file of records must come alone")
    return open_rows(paths[0], table, engine)


class Arrays:
    """Arrays from .npy, .npz or Nd4j.write files, which are cut along their first axis."""

    unit = "row"

    def __init__(self, arrays: Mapping[str, Array], card: Card) -> None:
        self._arrays = arrays
        counts = {len(array) if array.ndim else 0 for array in arrays.values()}
        self.total = counts.pop() if len(counts) == 1 else 0
        # Cutting arrays that have no rows would only garble the shape that the refusal shows.
        ranks = {len(form) for spec in card.signature.inputs for form in spec.forms}
        has_rows = self.total and (1 in ranks or all(x.ndim > 1 for x in arrays.values()))
        self.row_bytes = sum(x.nbytes for x in arrays.values()) // self.total if has_rows else 0

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        if size is None or size >= self.total:
            whole = {name: np.asarray(x) for name, x in self._arrays.items()}
            yield Batch(Inputs(whole), self.total)
            return
        for start in range(0, self.total, size):
            stop = min(start + size, self.total)
            inputs = {name: copy_rows(array, start, stop) for name, array in self._arrays.items()}
            place = f"rows {start + 1} to {stop} of {self.total}"
            yield Batch(Inputs(inputs, may_lack_batch_axis=False), stop, place)


class FileSource:
    """Pictures, or files that a plug-in's step reads. One that cannot be read is left out."""

    def __init__(self, paths: Sequence[Path], others: Mapping[str, Array], card: Card) -> None:
        if card.main_input.file_step is None:
            raise InputError(card.refusals["pictures"])
        self._card, self._arrays = card, others
        self.unit: str = card.main_input.kind
        self._others: list[str] = []
        self.skipped: set[str] = set()
        self.files = [file for path in paths for file in self._walk(path)]
        if not self.files:
            raise InputError(f"there are no {self.unit}s in {listed(map(str, paths))}")
        warn_of_skipped(self._others, self.unit)
        self.total = len(self.files)
        # A plug-in's rows may differ in shape, so they run one at a time.
        self.row_bytes = 4 * math.prod(card.image.shape) if card.image else 0

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        # A batch ends early where the next picture has another size.
        for _, alike in groupby(self._read_files(), lambda read: size and list_shapes(read[2])):
            while chunk := list(islice(alike, size)):
                numbers, names, rows = zip(*chunk, strict=True)
                yield Batch(join_rows(self._card, rows), numbers[-1], names[0], {FILE: [*names]})
        if len(self.skipped) == len(set(self.files)):
            raise InputError(f"none of the {self.unit}s can be read")

    def _read_files(self) -> Iterator[tuple[int, str, Inputs]]:
        for number, file in enumerate(self.files, 1):
            name = format_path(file)
            try:
                row = Files(self._card, [Path(file).read_bytes()], self._arrays).read(0)
            except (InputError, OSError) as error:
                if self.total == 1:
                    raise
                if file not in self.skipped:
                    self.skipped.add(file)
                    warn(f"skipped {name}: {getattr(error, 'strerror', error)}")
            else:
                # A batch of large photos would otherwise hold every file.
                yield number, name, replace(row, files=())

    def _walk(self, path: Path) -> Iterator[str]:
        if not path.is_dir():
            yield str(path)
            return
        for entry in walk(path):
            if entry.suffix.lower() in _PICTURE_SUFFIXES or is_for_file_step(entry, self._card):
                yield str(entry)
            else:
                self._others.append(str(entry))
