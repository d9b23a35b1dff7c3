"""A request's body of text/csv or text/tab-separated-values, or a model's sample."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from ndserve.core.card import FREE, Card
from ndserve.core.errors import InputError, UnsupportedMedia, quoted
from ndserve.core.limits import DEFAULT_LIMITS, Limits
from ndserve.core.source import Array
from ndserve.core.table import Rows
from ndserve.wire.csv.options import Hints, TableOptions
from ndserve.wire.csv.sequences import find_layout
from ndserve.wire.csv.table import open_table, open_text, read_chunks
from ndserve.wire.csv.text import HEAD_ROWS, CsvText

_TSV = "text/tab-separated-values"

# A spreadsheet has at most these many columns, so no more are passed over.
_MOST_EXTRA_COLUMNS = 16_384
# An input of a free width takes up to these many, since each column is judged by itself.
_MOST_COLUMNS = 1 << 18
# There may be a blank line for each row that is allowed, and these many more.
_MOST_EXTRA_BLANKS = 1024
# Python has other codecs too, which are no character sets and can take quadratic time.
_CHARSETS = re.compile(
    r"utf-?(8|16|32)(-?[lb]e|-sig)?|(us-)?ascii|latin-?\d|iso-?8859-\d\d?|(windows-|cp|ibm)\d{3,4}"
    r"|shift[-_]jis|gbk|gb2312|gb18030|big5|euc-(jp|kr)|koi8-[ru]|macintosh"
)
# A Content-Type may have these parameters, beside its charset.
_PARAMETERS: dict[str, dict[str, object]] = {
    "header": {"present": True, "absent": False},
    "delimiter": {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "},
    "decimal": {"point": ".", "comma": ","},
    "steps": {"down": "down", "across": "across"},
}
_TO_UTF8 = "send UTF-8, or add a charset such as windows-1252 or utf-16 to the Content-Type"
_HINTS = Hints(
    state_header="add header=present or header=absent to the Content-Type",
    confirm_header="add header=present to the Content-Type if it is a header",
    skip_title="remove any title above the table",
    state_decimal="remove thousands separators, or add decimal=point or decimal=comma to the "
    "Content-Type",
    state_delimiter="add delimiter=semicolon, or whichever it is, to the Content-Type",
    leave_out="remove it",
    state_shape="send an array as JSON or msgpack",
    confirm_shape="send an array as JSON or msgpack",
    send_arrays="send named arrays",
)


def decode_csv(body: bytes, content_type: str, card: Card, limits: Limits) -> Rows | Array:
    """Give rows for a model whose columns have names, or else its only input's array."""
    options = _read_options(content_type)
    lines = _Lines(body, options.encoding, _TO_UTF8)
    return _read_whole(body, open_text("", lines, options, _HINTS, card), card, limits)


def decode_input_csv(
    body: bytes, content_type: str, name: str, card: Card, limits: Limits
) -> Array:
    """Read the array for one input, as if the model had no other."""
    if card.table:
        raise InputError("this model's columns have names, so send the CSV as the whole body")
    [spec] = (replace(x, optional=False) for x in card.signature.inputs if x.name == name)
    alone = replace(card, signature=replace(card.signature, inputs=(spec,)))
    return cast(Array, decode_csv(body, content_type, alone, limits))


def read_sample(path: Path, card: Card) -> Rows | Array:
    """Read a folder's sample as a request with no Content-Type to say more of it."""
    body, add_header = path.read_bytes(), "put the columns' names in the first line"
    hints = replace(
        _HINTS,
        state_header=add_header,
        confirm_header=add_header,
        state_decimal="use decimal points, commas between the cells and no thousands separators",
        state_delimiter="name the delimiter in a first line such as sep=;",
    )
    text = open_text(path.name, _Lines(body, None, "save it as UTF-8"), TableOptions(), hints, card)
    return _read_whole(body, text, card, DEFAULT_LIMITS)


def _read_whole(body: bytes, text: CsvText, card: Card, limits: Limits) -> Rows | Array:
    lines = _count_lines(body, text, limits)
    _check_width(text, card)
    layout = find_layout(text, card)
    # With names, the rows for a model of sequences are always the steps of one.
    limit = "max_steps" if layout or (card.table and card.main_spec.time_axis) else "max_rows"
    most = getattr(limits, limit)
    if lines > most:
        _check_length(text, limits, limit)
    table = open_table(text, card, step=layout.line if layout else None)
    for chunk in read_chunks(table, most + 1):
        if len(chunk.rows) > most:
            raise limits.refuse(limit, f"the CSV has over {most} rows")
    rows = table.convert(chunk)
    return layout.arrange(rows) if layout and not isinstance(rows, Rows) else rows


@dataclass
class _Lines:
    body: bytes
    encoding: str | None
    # This is the cure for bytes that are not in the encoding.
    advice: str

    def __iter__(self) -> Iterator[str]:
        try:
            file = io.TextIOWrapper(io.BytesIO(self.body), self.encoding or "utf-8")
            first = file.readline().removeprefix("\ufeff")
            if "\0" in first:
                raise InputError(f"the CSV holds zero bytes, as UTF-16 does; {self.advice}")
            yield first
            yield from file
        except UnicodeError as error:
            name, reason = self.encoding or "UTF-8", getattr(error, "reason", error)
            raise InputError(f"the CSV is not {name} text ({reason}); {self.advice}") from None


def _read_options(content_type: str) -> TableOptions:
    media, *parts = (part.strip() for part in content_type.lower().split(";"))
    pairs = (part.partition("=") for part in parts)
    given = {key.strip(): value.strip(' "') for key, _, value in pairs}
    options: dict[str, Any] = {"delimiter": "\t" if media == _TSV else None}
    for name, choices in _PARAMETERS.items():
        if (word := given.get(name)) is None:
            continue
        if word not in choices:
            expected = " or ".join(choices)
            raise InputError(f"the Content-Type has {name}={quoted(word)}; expected {expected}")
        options[name] = choices[word]
    encoding = _check_charset(given["charset"]) if "charset" in given else None
    return TableOptions(encoding, **options)


def _check_charset(name: str) -> str:
    with suppress(LookupError):
        if _CHARSETS.fullmatch(name) and "a".encode(name):
            return name
    raise UnsupportedMedia(f"the charset {quoted(name)} is unknown; {_TO_UTF8}")


def _count_lines(body: bytes, text: CsvText, limits: Limits) -> int:
    """Refuse too many cells before any becomes an object. A delimiter inside quotes counts too."""
    delimiter = text.delimiter.encode(text.options.encoding or "utf-8", "replace")
    # In UTF-16 and UTF-32, one of its bytes is enough to count it by.
    mark = delimiter.strip(b"\0\xff\xfe")[-1:] or b"\0"
    lines = max(body.count(b"\n"), body.count(b"\r"))
    if (cells := body.count(mark) + lines) > limits.max_list_values:
        raise limits.refuse("max_list_values", f"the CSV has {cells} delimiters and line ends")
    return lines


def _check_length(text: CsvText, limits: Limits, limit: str) -> None:
    """The search for a decimal mark may read every row, so a long table is refused before it."""
    most, filled = getattr(limits, limit), 0
    for count, (_, cells) in enumerate(text.read_rows(), 1):
        filled += any(map(str.strip, cells))
        if filled > most + HEAD_ROWS:
            raise limits.refuse(limit, f"the CSV has over {most} rows")
        if count - filled > most + _MOST_EXTRA_BLANKS:
            raise limits.refuse(limit, f"the CSV has over {most} empty rows")


def _check_width(text: CsvText, card: Card) -> None:
    rows = [form[1:] for spec in card.signature.inputs for form in spec.forms]
    most = len(card.table.columns) if card.table else max(map(math.prod, rows))
    problem, allowed = f"the model takes {most}; remove the others", most + _MOST_EXTRA_COLUMNS
    if not card.table and (card.main_input.steps or any(FREE in row for row in rows)):
        problem, allowed = (
            f"a CSV may have {_MOST_COLUMNS}; {text.hints.state_shape}",
            _MOST_COLUMNS,
        )
    for line, cells in text.read_head():
        if len(cells) > allowed:
            raise text.refuse(line, f"it has {len(cells)} columns, and {problem}")
