"""Builds a random process in DataVec, and records the JSON that it saves and its answers."""

import json
import lzma
from contextlib import suppress
from pathlib import Path
from random import Random

from ..jvm import Rejected
from . import drawing
from .drawing import get_kind, make

RECORDED = Path(__file__).parent / "recorded.json.xz"
_RECORDED_SEEDS = range(400)
_ROWS = 12
# DataVec cannot read some conditions back from JSON. So they, and whatever may hold one, are made
# by their constructors, which take their fields in the order in which they are drawn.
_CONSTRUCTED = (
    "Writable", "Text", "InvalidValueColumnCondition", "NaNColumnCondition", "BooleanCondition",
    "InfiniteColumnCondition", "ConditionFilter", "ValueTransform", "WithDefault",
    "AddConstantColumnTransform",
)  # fmt: skip


def _to_java(jvm, tree):
    if isinstance(tree, list):
        return [_to_java(jvm, item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    name = tree["@class"].removeprefix("org.datavec.api.")
    if name.endswith("FilterInvalidValues"):
        names = tree.get("columnsToFilterIfInvalid")
        return jvm.call(name, "new", *[names] if names else [])
    if name.endswith(_CONSTRUCTED) and not name.endswith("WithValueTransform"):
        return jvm.call(name, "new", *_to_java(jvm, list(tree.values())[1:]))
    method = "deserialize" + name.split(".")[1].title()
    return jvm.call(jvm.call("transform.serde.JsonSerializer", "new"), method, json.dumps(tree))


class _Draft:
    def __init__(self, jvm, columns):
        self.jvm, self.actions = jvm, []
        tree = make("schema.Schema", columns=columns)
        self.schema = jvm.call("transform.schema.Schema", "fromJson", json.dumps(tree))
        self.process = jvm.call("transform.TransformProcess", "new", self.schema, [])

    def add(self, step):
        action = self.jvm.call("transform.DataAction", "new", _to_java(self.jvm, step))
        actions = [*self.actions, action]
        self.process = self.jvm.call("transform.TransformProcess", "new", self.schema, actions)
        self.actions = actions

    def list_columns(self):
        return json.loads(self.process.getFinalSchema().toJson())["columns"]

    def run(self, row, method):
        """Give each cell as that method does, None if a filter drops the row, or an exception."""
        try:
            cells = self.process.execute([self.jvm.call("writable.Text", "new", x) for x in row])
            return cells and [getattr(cell, method)() for cell in cells]
        except Rejected as error:
            return str(error).partition(":")[0]


def record_seed(jvm, seed):
    random = Random(seed)
    columns = [drawing.draw_column(random, f"c{n}") for n in range(random.randint(1, 4))]
    rows = [[drawing.draw_cell(random, column) for column in columns] for _ in range(_ROWS)]
    pattern = random.choice(list(drawing.TIMES))
    if has_time := random.random() < 0.25:
        columns.append(make("metadata.StringMetaData", name="when"))
        rows = [[*row, drawing.draw_time(random, pattern)] for row in rows]
    try:
        draft = _Draft(jvm, columns)
        if has_time:
            draft.add(drawing.draw_time_step(random, "when", pattern))
        for number in range(random.randint(1, 7)):
            with suppress(Rejected):
                draft.add(drawing.draw_step(random, draft.list_columns(), f"n{number}"))
        _number_texts(draft, rows)
        return {
            "seed": seed,
            "process": json.loads(draft.process.toJson()),
            "features": [column["name"] for column in draft.list_columns()],
            "names": [column["name"] for column in columns],
            "rows": rows,
            "answers": [draft.run(row, "toDouble") for row in rows],
        }
    finally:
        jvm.forget()


def _number_texts(draft, rows):
    """End each column of texts as an index into those that DataVec gave, so they are compared."""
    results = [x for row in rows if isinstance(x := draft.run(row, "toString"), list)]
    for index, column in enumerate(draft.list_columns()):
        if get_kind(column) in ("String", "Categorical"):
            name, states = column["name"], sorted({"", *(cells[index] for cells in results)})
            prefix = "transform.categorical."
            draft.add(
                make(f"{prefix}StringToCategoricalTransform", columnName=name, stateNames=states)
            )
            draft.add(make(f"{prefix}CategoricalToIntegerTransform", columnName=name))


def regenerate(jvm):
    cases = [record_seed(jvm, seed) for seed in _RECORDED_SEEDS]
    RECORDED.write_bytes(lzma.compress(json.dumps(cases).encode()))


def read_recorded():
    return json.loads(lzma.decompress(RECORDED.read_bytes()))
