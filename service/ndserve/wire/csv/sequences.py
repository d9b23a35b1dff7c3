"""Tells when a body's table of unnamed columns is a sequence, and which way its steps run."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ndserve.core.card import FREE, Card, TensorSpec
from ndserve.core.errors import InputError
from ndserve.core.source import Array
from ndserve.wire.csv.columns import Columns
from ndserve.wire.csv.table import join_steps, make_step
from ndserve.wire.csv.text import CsvText


@dataclass(frozen=True)
class SequenceLayout:
    """`axis` is the steps' in the input. The table has `columns` steps if they run across it."""

    step: TensorSpec
    axis: int
    columns: int | None = None

    @property
    def line(self) -> TensorSpec:
        """The input that has a row for each line."""
        return replace(self.step, shape=(FREE, self.columns)) if self.columns else self.step

    def arrange(self, lines: Array) -> Array:
        if not self.columns:
            return join_steps(lines, self.axis)
        # With one feature, each line is a sequence of its own.
        if (width := math.prod(sizes := self.step.shape[1:])) not in (1, len(lines)):
            raise InputError(
                f"the table has {len(lines)} line(s), and a step of the model's sequences has "
                f"{width} features. If each line is a step, add steps=down to the Content-Type"
            )
        return np.moveaxis(lines.reshape(-1, *sizes, self.columns), -1, self.axis)


def find_layout(text: CsvText, card: Card) -> SequenceLayout | None:
    """Give None where the columns go by name, or each line is a whole row of the input."""
    (spec, *others), way = card.signature.required_inputs, text.options.steps
    axis = card.find_time_axis(spec) if way else spec.time_axis
    if way and (not axis or (card.table and way == "across")):
        raise InputError(f"steps={way} is only for a model of sequences with unnamed columns")
    if not axis or card.table or others or card.main_input.steps:
        return None
    layout, columns = SequenceLayout(make_step(spec, axis), axis), Columns(text, text.read_head())
    count, sizes = len(columns.features) - columns.starts_with_index, layout.step.shape[1:]
    width = math.prod(sizes)
    if way == "down" and count == width:
        return layout
    whole_rows = [math.prod(form[1:]) for form in spec.forms if FREE not in form[1:]]
    if FREE in sizes or count in whole_rows:
        return None
    if way == "across":
        return replace(layout, columns=count)
    problem = f"it has {count} columns, and a step of the model's sequences has {width}"
    if way:
        raise columns.refuse(
            f"{problem}. If each column is a step, add steps=across to the Content-Type; or "
            "remove any column that the model does not read"
        )
    # A sequence of tokens lies along a line, which may well have two.
    if count == width + 1 and len(spec.shape) > 2:
        raise columns.refuse(
            f"{problem}. If one is the label, remove it; or give the CSV a header, and add to "
            "model.toml:\n[table]\n"
            "columns = [<the features' names, in quotes, in the order of training>]"
        )
    return layout if count == width else None
