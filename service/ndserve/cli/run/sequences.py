"""Files as a source, each of which is one sequence with a line for each step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ndserve.cli.run.batches import Batch
from ndserve.cli.run.folders import format_path, walk, warn_of_skipped
from ndserve.cli.run.results import FILE, STEP, rename_key
from ndserve.cli.run.tables import RowSource, open_rows
from ndserve.core.errors import InputError
from ndserve.runtime.engine import Engine
from ndserve.tasks.inputs import Inputs
from ndserve.wire.csv.options import TableOptions
from ndserve.wire.csv.table import join_steps, make_step


class SequenceSource:
    # Each file runs alone, so that nothing is padded and no answer depends on another file.
    unit, row_bytes = "file", 0

    def __init__(self, paths: Sequence[Path], options: TableOptions, engine: Engine) -> None:
        self._options, self._engine = options, engine
        spec, axis = engine.card.main_spec, engine.card.find_time_axis(engine.card.main_spec)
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
            [batch] = self._open(file).read_batches(None)
            inputs = batch.inputs
            assert isinstance(inputs, Inputs)
            if isinstance(inputs.arrays, np.ndarray):
                inputs = replace(inputs, arrays=join_steps(inputs.arrays, self._axis))
            steps = {rename_key(key, (FILE, STEP)): cells for key, cells in batch.keys.items()}
            name = format_path(file)
            keys = {FILE: [name]} | {key: cells[-1:] for key, cells in steps.items()}
            yield Batch(inputs, number, name, keys, batch.table, steps)

    def _open(self, file: Path) -> RowSource:
        return open_rows(file, self._options, self._engine, self._step)


def _list_tables(path: Path) -> list[Path]:
    """Beside CSVs, a .txt is more likely a note or a list of labels."""
    if not path.is_dir():
        return [path]
    entries = list(walk(path))
    for suffixes in (".csv", ".tsv"), (".txt",):
        if tables := [x for x in entries if x.suffix.lower() in suffixes and x.is_file()]:
            warn_of_skipped(sorted(map(str, set(entries) - set(tables))), "sequence")
            return tables
    raise InputError(f"there is no .csv, .tsv or .txt file in {path}")
