"""Tells arrays, files, texts and rows apart in what was sent. The model decides what each is."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from ndserve.core.card import FREE, Card, TensorSpec
from ndserve.core.errors import InputError, TooLarge, listed, quoted
from ndserve.core.limits import MOST_FILES, OFFLINE_LIMITS
from ndserve.core.source import (
    AllSent,
    Array,
    Sent,
    StringRows,
    find_cells,
    list_strings,
    refuse_row,
)
from ndserve.core.table import STRING, Cells, NamedColumns, Rows, find_rows
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import to_array
from ndserve.tasks.files import Files
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.tables import Table
from ndserve.tasks.texts import Texts, read_texts

Sorted = Inputs | Files | Texts | Table


def sort_inputs(
    engine: Engine,
    sent: AllSent,
    may_lack_batch_axis: bool = True,
    prompt: str | None = None,
) -> Sorted:
    """`prompt` names one of a text model's."""
    card, main = engine.card, engine.card.main_spec.name
    if card.table and isinstance(sent, dict) and _are_columns(card, sent):
        sent = NamedColumns({name: _to_cells(name, x) for name, x in sent.items()})
    if isinstance(sent, Rows):
        if card.text and not card.table:
            raise refuse_row("the input", 0, "a record")
        return Table(engine, sent)
    named = sent if isinstance(sent, dict) else {main: sent}
    for name, x in named.items():
        if isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1:
            _refuse_null(f"input {quoted(name)}" if named is sent else "the input", x.tolist())
    strings = {name: x for name, x in named.items() if isinstance(x, list)}
    if card.text and strings:
        # The graph has no input for text, so any name will do.
        if len(named) > 1:
            raise InputError(f"got the inputs {listed(named)}; expected the texts alone, as one")
        [items] = strings.values()
        return read_texts(engine, items, prompt)
    if prompt is not None:
        raise InputError("a prompt goes before a text, and no texts were sent")
    if strings and (specs := [x for x in card.signature.inputs if x.dtype == STRING]):
        named = named | {
            x.name: _to_tensor(x, strings.pop(x.name)) for x in specs if x.name in strings
        }
        sent = named
    if not strings:
        if card.text and isinstance(sent, np.ndarray):
            _check_unnamed(engine, sent)
        return Inputs(cast(Array | dict[str, Array], sent), may_lack_batch_axis)
    if not card.main_input.file_step and "texts" in card.refusals:
        raise InputError(card.refusals["texts"])
    if wrong := [name for name in strings if name != main]:
        takes = f", since only {quoted(main)} takes files" if card.main_input.file_step else ""
        raise InputError(f"input {quoted(wrong[0])} is text or bytes; expected numbers{takes}")
    if (count := len(strings[main])) > MOST_FILES and engine.limits != OFFLINE_LIMITS:
        raise TooLarge(f"the request has {count} files; the limit is {MOST_FILES}")
    others = {name: x for name, x in named.items() if not isinstance(x, list)}
    return Files(card, strings[main], others)


def read_inputs(engine: Engine, value: Any, prompt: str | None = None) -> Sorted:
    """Read what a Python program passes, as a server would have decoded it."""
    if isinstance(value, Inputs | Texts | Table):
        return value
    value = list(value) if isinstance(value, Iterator) else value
    if rows := find_rows(value):
        return sort_inputs(engine, rows)
    if isinstance(value, Mapping):
        named = {name: _read_named(f"input {name!r}", x) for name, x in value.items()}
        return sort_inputs(engine, named, prompt=prompt)
    return sort_inputs(engine, _read("the input", value), prompt=prompt)


def _read_named(what: str, value: Any) -> Sent:
    return _read(what, value) if (cells := find_cells(value)) is None else cells


def _read(what: str, value: Any) -> Sent:
    value = list(value) if isinstance(value, Iterator) else value
    return list_strings(what, value) or to_array(what, value)


def _check_unnamed(engine: Engine, array: Array) -> None:
    """Numbers for a model of text are most often a mistake, which its inputs' names would hide."""
    if not array.size:
        raise InputError("got no texts; expected at least one")
    if len(specs := engine.card.signature.required_inputs) > 1:
        raise InputError(
            "row 0 is no text; expected texts, or else arrays of this model's own tokens by name: "
            + listed(spec.name for spec in specs)
        )


def _are_columns(card: Card, named: Mapping[str, Sent]) -> bool:
    """Arrays under the inputs' own names and in their shapes need no more work."""
    assert card.table
    if any(name in card.inputs and name not in card.table.names for name in named):
        return False
    ranks = {spec.name: len(spec.shape) for spec in card.signature.inputs}
    if all(isinstance(x, np.ndarray) and x.ndim == ranks.get(name) for name, x in named.items()):
        return named.keys() != ranks.keys() and bool(named)
    return any(map(_is_column, named.values()))


def _is_column(sent: Sent) -> bool:
    return sent.shape[1:] in ((), (1,)) if isinstance(sent, np.ndarray) else type(sent) is list


def _to_cells(name: str, sent: Sent) -> Cells:
    if not _is_column(sent):
        raise InputError(f"the column {quoted(name)} has several values in a row; expected one")
    return sent.ravel() if isinstance(sent, np.ndarray) else sent


def _to_tensor(spec: TensorSpec, items: list[bytes | str]) -> Array:
    """A flat list is that many rows, unless it is just one of the input's rows."""
    array, sizes = np.array(items, object), spec.shape[1:]
    if isinstance(items, StringRows):
        return array.reshape(items.shape)
    if sizes == (len(items),) or (not spec.shape and len(items) == 1):
        return array.reshape((1, *sizes) if sizes else ())
    return array.reshape(FREE, *[1] * len(sizes))


def _refuse_null(what: str, cells: list[Any]) -> None:
    """Only a table has gaps among its texts."""
    if gaps := [row for row, cell in enumerate(cells) if cell is None]:
        raise refuse_row(what, gaps[0], "null")
