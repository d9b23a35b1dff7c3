"""Makes rows of the pictures, or other files, that a caller sent alone or beside arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from ndserve.core.card import FREE, Card
from ndserve.core.errors import InputError, quoted
from ndserve.core.signatures import decode_base64, is_picture
from ndserve.core.source import Array
from ndserve.processing.steps import apply_file_step
from ndserve.runtime.engine import Engine
from ndserve.tasks.inputs import Inputs

_NAME_VECTORS = (
    ". If the network was trained on word vectors, name their file in model.toml:\n"
    "[text]\nvectors = <its name, in quotes>"
)


@dataclass(slots=True)
class Files:
    """The main input's files, not yet opened, and the arrays for a model's other inputs."""

    card: Card
    # Text is a file in base64, or a data URL.
    items: Sequence[bytes | str]
    others: Mapping[str, Array] = field(default_factory=dict)

    def read(self, index: int) -> Inputs:
        """Make a batch of one row. An error names the file by its number, if there are several."""
        card, item, count = self.card, self.items[index], len(self.items)
        if (step := card.main_input.file_step) is None:
            if isinstance(item, str) and not _holds_picture(item):
                problem = f"input {quoted(card.main_spec.name)} is text; expected numbers"
                raise InputError(problem + (_NAME_VECTORS if card.format == "dl4j" else ""))
            raise InputError(card.refusals["pictures"])
        try:
            data = item if isinstance(item, bytes) else _decode_text(item, card)
            rows, frame = apply_file_step(step, card.main_spec.name, data)
        except InputError as error:
            if count > 1:
                error.args = (f"{card.main_input.kind} {index + 1} of {count}: {error}",)
            raise
        arrays = {name: x[None] for name, x in rows.items()}
        arrays |= {name: self._take_row(name, x, index) for name, x in self.others.items()}
        return Inputs(arrays, False, [data], [frame] if frame else [])

    def read_all(self) -> list[Inputs]:
        return [self.read(index) for index in range(len(self.items))]

    def _take_row(self, name: str, array: Array, index: int) -> Array:
        """One row, with or without its batch axis, serves for every file."""
        if (rank := _find_ranks(self.card).get(name)) is None:
            return array
        array, count = array[None] if array.ndim == rank - 1 else array, len(self.items)
        if array.shape[:1] not in ((1,), (count,)):
            raise InputError(
                f"input {quoted(name)} has shape {list(array.shape)}; expected one row, or one for "
                f"each of the {count} {self.card.main_input.kind}(s)"
            )
        return array if len(array) == 1 else array[index : index + 1]


def needs_turns(engine: Engine, rows: Sequence[Inputs]) -> bool:
    """Tell whether the rows of several files have to run one after another."""
    is_single = engine.card.main_spec.shape[:1] == (1,)
    return is_single or may_be_traced_for_one(engine) or len(set(map(list_shapes, rows))) > 1


def may_be_traced_for_one(engine: Engine) -> bool:
    """A detector's graph may work for only one picture, although its input declares any number."""
    card = engine.card
    return card.main_spec.shape[:1] == (FREE,) and card.detector is not None and not engine.batching


def join_rows(card: Card, rows: Sequence[Inputs]) -> Inputs:
    """Join what `Files.read` made of several files."""
    if len(rows) == 1:
        return rows[0]
    if len(set(map(list_shapes, rows))) > 1:
        raise InputError("the files give rows of different shapes, so send one at a time")
    named, batched = [cast(dict[str, Array], row.arrays) for row in rows], _find_ranks(card)
    arrays = {
        name: np.concatenate([row[name] for row in named]) if name in batched else first
        for name, first in named[0].items()
    }
    files = [data for row in rows for data in row.files]
    return Inputs(arrays, False, files, [frame for row in rows for frame in row.frames])


def list_shapes(row: Inputs) -> tuple[Any, ...]:
    return tuple((name, x.shape) for name, x in cast(dict[str, Array], row.arrays).items())


def _find_ranks(card: Card) -> dict[str, int]:
    """Give the rank of each input that shares the main input's batch axis."""
    batch = card.main_spec.shape[:1]
    return {x.name: len(x.shape) for x in card.signature.inputs if x.shape[:1] == batch}


def _holds_picture(text: str) -> bool:
    try:
        return is_picture(decode_base64(text))
    except ValueError:
        return False


def _decode_text(text: str, card: Card) -> bytes:
    try:
        return decode_base64(text)
    except ValueError:
        raise InputError(
            f"got the text {quoted(text, 40)}; expected the {card.main_input.kind}'s own bytes, "
            "those in base64, or a data URL"
        ) from None
