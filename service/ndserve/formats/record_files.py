"""Records in files: JSON Lines, a JSON list, or a text on each line for a model of one column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ndserve.core.errors import InputError, quoted
from ndserve.core.table import STRING, Records, TableSpec
from ndserve.formats.text_files import BLANK, Lines, ValueFile

_AS_RECORDS = 'expected an object for each row, as pandas\' to_json(orient="records") writes'


def find_text_column(table: TableSpec | None) -> str | None:
    """Give the name of a model's only column, if that holds texts."""
    if table and not table.process and [x.dtype for x in table.columns] == [STRING]:
        return table.columns[0].name
    return None


class FileRecords(Records):
    def __init__(
        self, file: ValueFile, numbers: Sequence[int], records: Sequence[Mapping[str, Any]]
    ) -> None:
        super().__init__(records)
        self._file, self._numbers = file, numbers

    def locate(self, row: int) -> str:
        return self._file.locate(self._numbers[row])


@dataclass
class RecordFile(ValueFile):
    # A bare text is a record of this one column.
    text_column: str | None = None

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        is_empty = True
        for number, value in self.read_values():
            if type(value) is dict:
                yield number, value
            elif self.text_column is not None and isinstance(value, str | None):
                yield number, {self.text_column: value}
            elif value is BLANK:
                continue
            else:
                raise self.refuse(number, f"got {quoted(value, 40)}; {_AS_RECORDS}")
            is_empty = False
        if is_empty:
            raise InputError(f"{self.lines.path} holds no rows")

    def list_items(self, value: Any) -> list[Any]:
        if isinstance(value, list):
            return value
        if isinstance(value, dict) and not any(isinstance(x, dict | list) for x in value.values()):
            return [value]
        raise InputError(f"{self.lines.path} is no list of records; {_AS_RECORDS}")


def read_records(lines: Lines, table: TableSpec | None) -> FileRecords:
    """Read a file's rows, for one request."""
    file = RecordFile(lines, find_text_column(table))
    return FileRecords(file, *zip(*file, strict=True))
