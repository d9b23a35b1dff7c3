"""Processes as DataVec saves them, written small."""

import json

from ndserve.core.table import Records, Rows, SavedProcess
from ndserve.processing.datavec import read_process


def java(name, /, **fields):
    return {"@class": f"org.datavec.api.{name}", **fields}


def column(name, kind="Double", **fields):
    if not isinstance(kind, str):
        kind, fields = "Categorical", {"stateNames": kind}
    return java(f"{kind}MetaData", name=name, **fields)


def step(name, on=None, **fields):
    return {"transform": java(name, **({"columnName": on} if on else {}), **fields)}


def condition(kind, on, op, value):
    return java(f"{kind}ColumnCondition", columnName=on, op=op, value=value)


def drop(where):
    return {"filter": java("ConditionFilter", condition=where)}


DROP_INVALID = {"filter": java("FilterInvalidValues", filterAnyInvalid=True)}


def save(columns, *actions):
    tree = {"actionList": list(actions), "initialSchema": java("Schema", columns=columns)}
    return SavedProcess("transform", json.dumps(tree))


def load(columns, *actions, width=1, label=None, labels=None):
    return read_process(save(columns, *actions), width, label, labels)


class Columns(Rows):
    def __init__(self, names, columns, decimal=None):
        self.names, self.columns, self.decimal = list(names), list(columns), decimal
        self.count = len(self.columns[0])

    def get_cells(self, index):
        return self.columns[index]


def as_csv(text, decimal="."):
    header, *lines = [line.split(";") for line in text.splitlines()]
    return Columns(header, zip(*lines, strict=True), decimal)


def apply(process, rows=None, **columns):
    """The rows are `Rows`, records, or else a list of cells for each keyword."""
    if rows is None:
        rows = Columns(columns, columns.values())
    rows = Records(rows) if isinstance(rows, list) else rows
    cells = [rows.get_cells(list(rows.names).index(x.name)) for x in process.columns]
    values, filtered = process.apply(rows, cells)
    return values.tolist(), filtered
