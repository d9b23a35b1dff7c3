"""Tells arrays, files, texts and rows apart in what was sent. The model decides what each is."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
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
    list_strings,
    refuse_row,
)
from ndserve.core.table import STRING, Rows, find_rows, make_cells
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import to_array
from ndserve.tasks.columns import sort_columns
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
    if isinstance(sent := sort_columns(card, sent), Rows):
        if card.text and not card.table:
            raise refuse_row("the input", 0, "a record")
        return Table(engine, sent)
    named = sent if isinstance(sent, dict) else {main: sent}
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
        if card.table and isinstance(sent, np.ndarray) and sent.shape == (0,):
            raise InputError("got no rows; expected at least one")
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
        named = {name: _read_named(engine.card, name, x) for name, x in value.items()}
        return sort_inputs(engine, named, prompt=prompt)
    return sort_inputs(engine, _read("the input", value), prompt=prompt)


def _read_named(card: Card, name: Any, value: Any) -> Sent:
    if not card.may_be_column(name):
        return _read(f"input {name!r}", value)
    with suppress(InputError):
        sent = _read(f"input {name!r}", value)
        if isinstance(sent, list) or sent.ndim > 1 or _holds_exact_numbers(sent):
            return sent
    return make_cells(value)


def _holds_exact_numbers(array: Array) -> bool:
    """Beside a float, NumPy rounds a large integer."""
    if array.dtype != np.float64:
        return array.dtype.kind in "biuf"
    return not ((np.abs(array) >= 2**53) & (np.abs(array) <= 2**64)).any()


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


def _to_tensor(spec: TensorSpec, items: list[bytes | str]) -> Array:
    """A flat list is that many rows, unless it is just one of the input's rows."""
    array, sizes = np.array(items, object), spec.shape[1:]
    if isinstance(items, StringRows):
        return array.reshape(items.shape)
    if sizes == (len(items),) or (not spec.shape and len(items) == 1):
        return array.reshape((1, *sizes) if sizes else ())
    return array.reshape(FREE, *[1] * len(sizes))
