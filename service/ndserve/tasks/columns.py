"""Tells when named inputs are a table's columns, and when a DataFrame is only an array."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError, quoted
from ndserve.core.source import AllSent, Array, Sent
from ndserve.core.table import Cells, ColumnLists, Rows
from ndserve.processing.tables.names import find_places


def sort_columns(card: Card, sent: AllSent) -> AllSent:
    if card.table and isinstance(sent, dict) and _are_columns(card, sent):
        return _gather_columns(card, sent)
    if isinstance(sent, Rows) and (array := _take_by_position(card, sent)) is not None:
        return array
    return sent


def _are_columns(card: Card, named: Mapping[str, Sent]) -> bool:
    """Arrays under the inputs' own names and in their shapes need no more work."""
    if not all(map(card.may_be_column, named)):
        return False
    ranks = {spec.name: len(spec.shape) for spec in card.signature.inputs}
    if all(_is_array(x) and np.ndim(x) == ranks.get(name) for name, x in named.items()):
        return named.keys() != ranks.keys() and bool(named)
    return any(map(_is_column, named.values()))


def _is_array(sent: object) -> bool:
    return isinstance(sent, np.ndarray) and sent.dtype != object


def _take_by_position(card: Card, rows: Rows) -> Array | None:
    """For a model with no names, a DataFrame of numbers is an array like any other."""
    if card.table or "rows" in card.refusals or not rows.is_ordered:
        return None
    if len(card.signature.required_inputs) > 1:
        return None
    columns = [rows.get_cells(index) for index in range(len(rows.names))]
    if not all(_is_array(x) or set(map(type, x)) <= {int, float, bool} for x in columns):
        return None
    return np.array(columns).T


def _is_column(sent: Sent) -> bool:
    return sent.shape[1:] in ((), (1,)) if isinstance(sent, np.ndarray) else type(sent) is list


def _gather_columns(card: Card, named: Mapping[str, Sent]) -> Rows:
    """What the model does not read need not be a column at all."""
    assert card.table
    known, names = card.table.names, [str(name) for name in named]
    known += card.table.process.features if card.table.process else ()
    values, read = list(named.values()), sorted(chain(*find_places(known, names).values()))
    return ColumnLists(names, {n: _to_cells(names[n], values[n]) for n in read})


def _to_cells(name: str, sent: Sent) -> Cells:
    if not _is_column(sent):
        raise InputError(f"the column {quoted(name)} has several values in a row; expected one")
    return sent.ravel() if isinstance(sent, np.ndarray) else sent
