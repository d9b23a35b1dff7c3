"""Opens a CSV for a model, by name if its columns have names, and otherwise by position."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ndserve.core.card import FREE, Card, TensorSpec
from ndserve.core.errors import InputError, listed
from ndserve.core.numbers import parse_numbers
from ndserve.core.source import Array
from ndserve.core.table import STRING
from ndserve.wire.csv.by_name import Headings, NamedColumns, TableByName
from ndserve.wire.csv.by_position import StringColumns, TableByPosition
from ndserve.wire.csv.chunks import Chunk, Warn
from ndserve.wire.csv.columns import Columns
from ndserve.wire.csv.options import Hints, TableOptions
from ndserve.wire.csv.text import DELIMITERS, CsvText

CsvTable = TableByName | TableByPosition


def open_text(
    name: str, lines: Iterable[str], options: TableOptions, hints: Hints, card: Card
) -> CsvText:
    if refusal := card.refusals.get("rows"):
        raise InputError(refusal)
    if card.table:
        return CsvText(name, lines, options, hints, Headings(card.table).count)
    text = CsvText(name, lines, options, hints)
    if not options.delimiter and _is_split_by_spaces(text, card):
        text.delimiter = " "
    return text


def _is_split_by_spaces(text: CsvText, card: Card) -> bool:
    """People type a row with spaces, as NumPy saves it. The model's width has to confirm that."""
    spec, sample = card.main_spec, text.sample
    if card.takes_texts or not sample or any(sign in "".join(sample) for sign in DELIMITERS):
        return False
    widths = {math.prod(form[1:]) for form in spec.forms if FREE not in form[1:]}
    if axis := card.find_time_axis(spec):
        widths.add(math.prod(make_step(spec, axis).shape[1:]))
    words = sample[-1].split()
    return len(words) in widths - {1} and parse_numbers(words, ".") is not None


def open_table(
    text: CsvText, card: Card, warn: Warn | None = None, step: TensorSpec | None = None
) -> CsvTable:
    """`step` stands for the model's input where each line is a step of one sequence."""
    spec, *others = specs = card.signature.required_inputs
    if card.table and not (text.options.shape and card.table.named_by_graph and not others):
        if text.options.shape:
            raise InputError("--shape is for rows that go by position, and these go by name")
        named = NamedColumns(text, Headings(card.table))
        if named.is_renamed and card.table.columns[0].dtype != STRING:
            return TableByPosition(named, spec, warn)
        return TableByName(named, warn)
    if card.main_input.steps:
        # Only the steps know what a row should be, so they get every column as it is.
        columns = Columns(text, text.read_head())
        spec = TensorSpec(spec.name, "float64", (FREE, len(columns.features)))
        return TableByPosition(columns, spec, warn)
    if others:
        texts = f". As for texts, {card.refusals['texts']}" if "texts" in card.refusals else ""
        raise InputError(
            f"a CSV fills one input, and the model has {listed(x.name for x in specs)}; "
            f"{text.hints.send_arrays}{texts}"
        )
    kind = StringColumns if spec.dtype == STRING else Columns
    return TableByPosition(kind(text, text.read_head()), step or spec, warn)


def make_step(spec: TensorSpec, axis: int) -> TensorSpec:
    """Make an input that has a row for each step along `axis`."""
    sizes = spec.shape[1:axis] + spec.shape[axis + 1 :]
    return replace(spec, shape=(FREE, *sizes), also_accepts=(), time_axis=None)


def join_steps(steps: Array, axis: int) -> Array:
    """Make a batch of one sequence."""
    return np.moveaxis(steps[None], 1, axis)


def read_chunks(table: CsvTable, size: int | None) -> Iterator[Chunk]:
    """Yield chunks of `size` rows, or one with all."""
    for chunk in table.rows.read_chunks(size):
        yield chunk
    table.rows.check_for_totals(chunk, table.texts)
