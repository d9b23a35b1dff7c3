"""Files as a source, each of which is one sequence with a line for each step."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ndserve.cli.options import warn
from ndserve.cli.run.batches import Batch
from ndserve.cli.run.folders import format_path, walk
from ndserve.cli.run.results import FILE, STEP, rename_key
from ndserve.cli.run.tables import RowSource, open_rows
from ndserve.core.card import FREE, Card, TensorSpec
from ndserve.core.errors import InputError, listed
from ndserve.core.table import Cells, Grid, Rows, TableSpec
from ndserve.processing.tables.names import match_names
from ndserve.processing.tables.spec import name_columns
from ndserve.runtime.engine import Engine
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.tables import Table
from ndserve.wire.csv.options import TableOptions
from ndserve.wire.csv.table import join_steps, make_step


def find_time_axis(card: Card) -> int | None:
    spec = card.main_spec
    if card.main_input.kind != "array" or card.main_input.steps:
        return None
    is_stated = spec.time_axis or card.table or card.signature.layers
    return spec.time_axis if is_stated else find_free_axis(spec)


def find_free_axis(spec: TensorSpec) -> int | None:
    """Neither an output nor an ONNX file says which axis is time, so it is the only free one."""
    is_clear = len(spec.shape) == 3 and spec.shape[1:].count(FREE) == 1
    return spec.shape.index(FREE, 1) if is_clear else None


class _Whole(Rows):
    """A sequence as the one row that it has in the outputs."""

    names, count = (), 1

    def get_cells(self, index: int) -> Cells:
        raise IndexError(index)

    def locate(self, row: int) -> str:
        return "this sequence"


class SequenceSource:
    # Each file runs alone, so that nothing is padded and no answer depends on another file.
    unit, row_bytes = "file", 0

    def __init__(self, paths: Sequence[Path], options: TableOptions, engine: Engine) -> None:
        self._options, self._engine = options, engine
        spec, axis = engine.card.main_spec, find_time_axis(engine.card)
        if axis is None:
            raise InputError(
                f"--sequence is for an input with steps, and this has the shape {list(spec.shape)}"
            )
        self._axis, self._step = axis, make_step(spec, axis)
        self.files = [file for path in paths for file in _list_tables(path)]
        self.total = len(self.files)
        self.kept = [FILE, STEP, *self._open(self.files[0]).kept]

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        for number, file in enumerate(self.files, 1):
            source = self._open(file)
            dropped = self._read_if_dropped(source)
            [batch] = [dropped] if dropped else source.read_batches(None)
            inputs = batch.inputs
            assert isinstance(inputs, Inputs)
            if isinstance(inputs.arrays, np.ndarray):
                inputs = replace(inputs, arrays=join_steps(inputs.arrays, self._axis))
            steps = {rename_key(key, (FILE, STEP)): cells for key, cells in batch.keys.items()}
            name = format_path(file)
            keys = {FILE: [name]} | {key: cells[-1:] for key, cells in steps.items()}
            whole = Table(self._engine, _Whole(), filtered=[0] if dropped else [])
            yield Batch(inputs, number, name, keys, whole, steps)

    def _read_if_dropped(self, source: RowSource) -> Batch | None:
        """If DataVec would drop the sequence, give zeros, which show the outputs' shapes."""
        card = self._engine.card
        if not (card.table and (process := card.table.process)):
            return None
        # Other models start sooner without DataVec's steps.
        from ndserve.processing.datavec.process import DataVecProcess

        if not (isinstance(process, DataVecProcess) and process.has_filter):
            return None
        # The usual reading meets any fault again, and says where it lies.
        with suppress(InputError):
            [(rows, _, keys)] = source._read_chunks(None)
            assert isinstance(rows, Rows)
            if process.is_own_output(rows):
                return None
            cells = [rows.get_cells(n) for n in match_names(card.table.names, rows.names)]
            if process.apply(rows, cells, as_sequence=True).filtered:
                zeros = Grid(process.features, np.zeros((rows.count, len(process.features))))
                spec = TableSpec(name_columns(card, process.features))
                return Batch(Table(self._engine, zeros, spec).read(), 0, keys=keys)
        return None

    def _open(self, file: Path) -> RowSource:
        return open_rows(file, self._options, self._engine, self._step)


def _list_tables(path: Path) -> list[Path]:
    """Beside CSVs, a .txt is more likely a note or a list of labels."""
    if not path.is_dir():
        return [path]
    entries = list(walk(path))
    for suffixes in (".csv", ".tsv"), (".txt",):
        if tables := [x for x in entries if x.suffix.lower() in suffixes and x.is_file()]:
            if others := sorted(map(str, set(entries) - set(tables))):
                warn(f"not sequences, or links to folders: {listed(others, 3)}")
            return tables
    raise InputError(f"there is no .csv, .tsv or .txt file in {path}")
