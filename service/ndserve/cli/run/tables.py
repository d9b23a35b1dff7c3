"""A CSV file as a source."""

from collections.abc import Iterator
from pathlib import Path

from ndserve.cli.options import warn
from ndserve.cli.run.batches import Batch
from ndserve.core.card import Card
from ndserve.formats.text_files import Lines
from ndserve.tasks.inputs import Inputs
from ndserve.wire.csv.options import Cures, TableOptions
from ndserve.wire.csv.table import open_table, open_text, read_chunks

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
CURES = Cures(
    state_header="pass --header or --no-header",
    confirm_header="pass --header if it is a header",
    skip_title="pass --skip-lines if there is a title",
    state_decimal="pass --decimal {mark!r} for decimals, or save it without thousands separators",
    state_delimiter="check --delimiter",
    leave_out="leave it out with --keep or --skip, or choose the others with --columns",
    state_shape="pass --shape with the sizes after the first, such as 3,96,96",
    confirm_shape=(
        "pass --sequence if each line is a step, or --shape {sizes} to run each value as a "
        "sequence of one step"
    ),
    send_arrays="use a .npz",
)

_TO_UTF8 = "save it as CSV UTF-8, or pass --encoding, such as cp1252 or utf-16"


def open_lines(path: Path, options: TableOptions) -> Lines:
    return Lines(path, options.encoding, advice=_TO_UTF8)


class Table:
    unit = "B"

    def __init__(self, path: Path, options: TableOptions, card: Card) -> None:
        self._lines = open_lines(path, options)
        self._table = open_table(
            open_text(str(path), self._lines, options, CURES, card), card, warn
        )
        self.kept, self.total = list(self._table.columns.kept), path.stat().st_size
        # A cell is a Python string until its batch is parsed.
        self.row_bytes = 64 * self._table.columns.width

    def read_batches(self, size: int | None) -> Iterator[Batch]:
        for chunk in read_chunks(self._table, size):
            kept = self._table.columns.kept.items()
            keys = {name: list(map(str.strip, chunk.get_column(n))) for name, n in kept}
            place = f"{self._lines.path}, lines {chunk.lines[0]} to {chunk.lines[-1]}"
            inputs = Inputs(self._table.convert(chunk), may_lack_batch_axis=False)
            yield Batch(inputs, self._lines.bytes_read, place, keys)
