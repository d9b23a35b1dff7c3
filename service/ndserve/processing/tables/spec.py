"""Decides, once at load, which columns a model takes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ndserve.core.card import FREE, Card, TensorSpec
from ndserve.core.errors import InputError, ModelError, quoted
from ndserve.core.table import STRING, Column, TableSpec, get_use


def add_table(card: Card, label: str | None) -> Card:
    """`label` names the column of a DataVec process that is not an input."""
    if "rows" in card.refusals:
        return card
    if card.process:
        try:
            return _add_process(card, label)
        except ModelError as error:
            # The network itself is sound, and still takes arrays.
            refusal = (
                f"rows are refused, because of {quoted(card.process.name)}: {error}\nRows that are "
                "transformed already can go as arrays, or with --set table.transform=false"
            )
            return replace(card, refusals=card.refusals | {"rows": refusal})
    if card.column_names:
        try:
            columns = name_columns(card, card.column_names)
        except InputError as error:
            raise ModelError(f"model.toml, table.columns: {error}") from None
        columns = tuple(card.coded_columns.get(column.name, column) for column in columns)
        return replace(card, table=TableSpec(columns))
    specs = card.signature.inputs
    is_foreign = not (card.signature.layers or card.array_steps or card.text)
    # A network's only input of one number is no more a table than a wider one is.
    is_plain = len(specs) == 1 and not (specs[0].uses or specs[0].dtype == STRING)
    if is_foreign and not is_plain and all(map(_is_column, specs)):
        columns = name_columns(card, [spec.name for spec in specs])
        return replace(card, table=TableSpec(columns, named_by_graph=True))
    return card


def name_columns(card: Card, names: Sequence[str]) -> tuple[Column, ...]:
    """Deal the names to the inputs in order."""
    widths = list_widths(card, len(names))
    if sum(widths) != len(names):
        raise InputError(f"there are {len(names)} column(s), and the model takes {sum(widths)}")
    specs = zip(list_filled(card), widths, strict=True)
    kinds = [(x.dtype, get_use(x.uses, n)) for x, width in specs for n in range(width)]
    return tuple(Column(name, *kind) for name, kind in zip(names, kinds, strict=True))


def list_filled(card: Card) -> Sequence[TensorSpec]:
    """Only its steps know what an input's row should be, so they get all the columns."""
    if card.main_input.steps:
        return [TensorSpec(card.main_spec.name, "float64", (FREE, FREE))]
    return card.signature.required_inputs


def list_widths(card: Card, total: int) -> list[int]:
    """A lone input with a free width takes `total` columns."""
    widths = [_find_width(spec) for spec in list_filled(card)]
    if None in widths and len(widths) > 1:
        raise InputError("an input has a free width; give its shape under [inputs] in model.toml")
    return [width or total for width in widths]


def _find_width(spec: TensorSpec) -> int | None:
    sizes = spec.step_shape
    if FREE in sizes and len(sizes) > 1:
        raise InputError(
            f"the input {quoted(spec.name)} has the shape {list(spec.shape)}, which no row of a "
            "table fills; give its sizes under [inputs] in model.toml"
        )
    return None if FREE in sizes else math.prod(sizes)


def _is_column(spec: TensorSpec) -> bool:
    return not spec.optional and spec.shape[:1] in ((FREE,), (1,)) and spec.shape[1:] in ((), (1,))


def _add_process(card: Card, label: str | None) -> Card:
    # Few models have a process, and the others start sooner without its code.
    from ndserve.processing.datavec import read_process

    assert card.process
    try:
        if any(spec.dtype == STRING for spec in list_filled(card)):
            raise InputError("a process gives numbers, and the model takes strings")
        width = sum(list_widths(card, 0)) or None
    except InputError as error:
        raise ModelError(str(error)) from None
    process = read_process(card.process, width, label, card.labels)
    table = TableSpec(process.columns, process=process)
    return replace(card, table=table, labels=card.labels or process.labels)
