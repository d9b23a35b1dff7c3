"""Tells arrays, files and texts apart in what a caller sent. The model decides what a string is."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from ndserve.core.errors import InputError, TooLarge, listed, quoted
from ndserve.core.limits import MOST_FILES, OFFLINE_LIMITS
from ndserve.core.source import Array, Sent, list_strings
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import to_array
from ndserve.tasks.files import Files
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.texts import Texts, read_texts

Sorted = Inputs | Files | Texts


def sort_inputs(
    engine: Engine,
    sent: Sent | dict[str, Sent],
    may_lack_batch_axis: bool = True,
    prompt: str | None = None,
) -> Sorted:
    """`prompt` names one of a text model's."""
    card, main = engine.card, engine.card.main_spec.name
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
    if isinstance(value, Inputs | Texts):
        return value
    if isinstance(value, Mapping):
        named = {name: _read(f"input {name!r}", x) for name, x in value.items()}
        return sort_inputs(engine, named, prompt=prompt)
    return sort_inputs(engine, _read("the input", value), prompt=prompt)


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
