"""Follows each column of a graph's inputs, to the imputers, trees and encoders that use it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from ndserve.core.card import TensorSpec
from ndserve.core.table import STRING, ColumnUse
from ndserve.transforms.estimators.nodes import RESHAPES, Nodes, find_attribute, list_texts
from ndserve.transforms.graphs import find_ancestors, list_reads

# The columns of a wider value are followed together.
_MOST_COLUMNS = 1 << 16
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
# These give NaN for NaN, in the same place.
_ARITHMETIC = "Abs Add Div Exp Log Mul Neg Reciprocal Scaler Sqrt Sub".split()
_TREES = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_CATEGORIES = {
    "CategoryMapper": ("cats_strings",),
    "LabelEncoder": ("keys_strings", "keys_int64s", "keys_tensor", "classes_strings"),
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
}


@dataclass(eq=False)
class _Column:
    dtype: str
    # A gap reaches something that has no rule for it.
    refuses_gaps: bool = False
    gap_text: str | None = None
    categories: tuple[str, ...] = ()
    is_closed: bool = False

    def make_use(self) -> ColumnUse:
        takes_gaps = not self.refuses_gaps and (self.dtype == STRING or "float" in self.dtype)
        return ColumnUse(takes_gaps, self.gap_text or "", self.categories, self.is_closed)

    def expect_gap(self, text: str | None) -> None:
        self.refuses_gaps |= text is None or self.gap_text not in (None, text)
        self.gap_text = self.gap_text if text is None else text


class _Trace(NamedTuple):
    column: _Column
    # An imputer has filled its gaps.
    is_filled: bool = False


class _Value(NamedTuple):
    # None stands for a column that is no longer followed.
    traces: Sequence[_Trace | None] = ()
    # There is one trace for each place along the last axis, in order.
    is_placed: bool = False

    def list_open(self) -> list[_Column]:
        """List the columns whose gaps are still in it."""
        return [x.column for x in self.traces if x and not x.is_filled]

    def fill(self) -> "_Value":
        return _Value([x and _Trace(x.column, True) for x in self.traces], self.is_placed)


def find_uses(inputs: Sequence[TensorSpec], nodes: Nodes) -> dict[str, tuple[ColumnUse, ...]]:
    """Give each input a use for each column, or one that stands for them all."""
    columns, values = {}, {}
    for spec in inputs:
        width = spec.shape[1] if len(spec.shape) == 2 else 0
        is_placed = 0 < width <= _MOST_COLUMNS
        columns[spec.name] = [_Column(spec.dtype) for _ in range(width if is_placed else 1)]
        values[spec.name] = _Value(list(map(_Trace, columns[spec.name])), is_placed)
    _Walk(nodes, values).run()
    uses = {name: tuple(x.make_use() for x in found) for name, found in columns.items()}
    return {name: x if len(set(x)) > 1 else x[:1] for name, x in uses.items()}


class _Walk:
    def __init__(self, nodes: Nodes, values: dict[str, _Value]) -> None:
        self._nodes, self._values = nodes, values
        # KNNImputer reads its input in many nodes, and ends in this function for each column.
        self._imputed = {
            name
            for node in nodes.graph.node
            if node.op_type == "knn_imputer_column"
            for name in node.input[1:2]
        }

    def run(self) -> None:
        outputs = [y.name for y in self._nodes.graph.output]
        needed = find_ancestors(outputs, self._nodes.graph.node)
        tests = (self._find_gap_test(node) for node in needed if node.op_type == "Where")
        skipped = {test.output[0] for test in tests if test}
        for node in needed:
            reads = list_reads(node)
            if node.output[0] in skipped or self._values.keys().isdisjoint(reads):
                continue
            if (value := self._follow(node)) is None:
                self._refuse_gaps(reads)
            elif value.traces:
                self._values[node.output[0]] = value
        self._refuse_gaps(outputs)

    def _get(self, name: str) -> _Value:
        value = self._values.get(name, _Value())
        return value.fill() if name in self._imputed else value

    def _refuse_gaps(self, names: Iterable[str]) -> None:
        for name in names:
            for column in self._get(name).list_open():
                column.refuses_gaps = True

    def _follow(self, node: NodeProto) -> _Value | None:
        """Give what the node's output holds, or None if the node has no rule for a gap."""
        operator, followed = node.op_type, [x for x in node.input if x in self._values]
        if operator == "Concat":
            return _join(list(map(self._get, node.input)), find_attribute(node, "axis").i)
        if operator == "Where" and (test := self._find_gap_test(node)):
            return self._fill(node, test)
        if len(followed) != 1:
            return None
        x = self._get(followed[0])
        if operator in _ARITHMETIC:
            return self._compute(node, x)
        if followed[0] != node.input[0]:
            return None
        if operator in RESHAPES:
            return self._reshape(node, x)
        if operator in ("ArrayFeatureExtractor", "Gather", "Slice"):
            return self._select(node, x)
        if operator == "Imputer":
            return x.fill() if np.isnan(find_attribute(node, "replaced_value_float").f) else x
        if operator in _CATEGORIES:
            return self._encode(node, x)
        takes_gaps = operator == "IsNaN" or (operator in _TREES and self._routes_gaps(node))
        return _Value() if takes_gaps else None

    def _compute(self, node: NodeProto, x: _Value) -> _Value:
        others = [
            self._nodes.read_constant(name) for name in node.input if name not in self._values
        ]
        widths = {0 if other is None else other.size for other in others}
        # An integer that has been changed is no longer a category.
        traces = [item if item and "float" in item.column.dtype else None for item in x.traces]
        return _Value(traces, x.is_placed and widths <= {1, len(traces)})

    def _reshape(self, node: NodeProto, x: _Value) -> _Value:
        if node.op_type == "Cast":
            to = find_attribute(node, "to").i
            for column in x.list_open():
                kept = (TensorProto.STRING,) if column.dtype == STRING else _FLOATS
                column.refuses_gaps |= to not in kept
        elif node.op_type != "Identity":
            shape = self._nodes.read_constant(node.input[-1]) if node.op_type == "Reshape" else None
            is_same = shape is not None and shape.tolist()[1:] == [len(x.traces)]
            return _Value(x.traces, x.is_placed and is_same)
        return x

    def _select(self, node: NodeProto, x: _Value) -> _Value:
        found = [y for y in map(self._nodes.read_constant, node.input[1:]) if y is not None]
        if x.is_placed and len(found) == len(node.input) - 1:
            match node.op_type, [array.ravel().tolist() for array in found]:
                case "Slice", [[start], [end], [1 | -1], *steps]:
                    return _Value(x.traces[start : end : steps[0][0] if steps else 1], True)
                case "Gather", [places] if find_attribute(node, "axis").i in (1, -1):
                    return _Value([x.traces[n] for n in places], found[0].ndim == 1)
                case "ArrayFeatureExtractor", [places]:
                    return _Value([x.traces[n] for n in places], True)
        return _Value(x.traces)

    def _routes_gaps(self, node: NodeProto) -> bool:
        """skl2onnx sends every gap to the right in scikit-learn's trees, which is not their way.

        It keeps the way of histogram boosting and of LightGBM, and XGBoost's tests differ.
        """
        is_sklearn = self._nodes.is_from_sklearn and (
            b"BRANCH_LEQ" in find_attribute(node, "nodes_modes").strings
        )
        return not is_sklearn or any(find_attribute(node, "nodes_missing_value_tracks_true").ints)

    def _find_gap_test(self, node: NodeProto) -> NodeProto | None:
        """An imputer may be a Where, after a test for NaN or for the text that marks a gap."""
        test = self._nodes.find_maker(node.input[0])
        is_test = test.input[:1] == node.input[2:] and self._read_gap_text(test) is not None
        return test if is_test else None

    def _read_gap_text(self, test: NodeProto) -> str | None:
        if test.op_type == "IsNaN":
            return ""
        keys, values = list_texts(test, "keys_strings"), list_texts(test, "values_int64s")
        default = find_attribute(test, "default_int64")
        is_flag = values == ("1",) and default.name and default.i == 0
        return keys[0] if test.op_type == "LabelEncoder" and len(keys) == 1 and is_flag else None

    def _fill(self, node: NodeProto, test: NodeProto) -> _Value:
        self._refuse_gaps(node.input[1:2])
        x = self._get(node.input[2])
        for column in x.list_open():
            column.expect_gap(self._read_gap_text(test))
        return x.fill()

    def _encode(self, node: NodeProto, x: _Value) -> _Value | None:
        categories = list_texts(node, *_CATEGORIES[node.op_type])
        if not (x.is_placed or len(x.traces) == 1):
            return None
        for column in x.list_open():
            column.expect_gap(_find_gap_category(categories) if column.dtype == STRING else None)
        is_closed = self._is_closed(node)
        for column in {trace.column for trace in x.traces if trace}:
            if categories and "float" not in column.dtype and not column.is_closed:
                known = () if is_closed else column.categories
                column.categories = tuple(dict.fromkeys([*known, *categories]))
                column.is_closed = is_closed
        return _Value()

    def _is_closed(self, node: NodeProto) -> bool:
        names = [item.name for item in node.attribute]
        if node.op_type == "OneHotEncoder":
            return "zeros" in names and not find_attribute(node, "zeros").i
        # Where scikit-learn's OrdinalEncoder raises an error, its node would give -1.
        return self._nodes.is_from_sklearn and not any(x.startswith("default_") for x in names)


def _join(parts: Sequence[_Value], axis: int) -> _Value:
    traces = [trace for part in parts for trace in part.traces]
    if axis in (1, -1) and all(x.is_placed for x in parts) and len(traces) <= _MOST_COLUMNS:
        return _Value(traces, True)
    return _Value([*dict.fromkeys([*traces, None])])


def _find_gap_category(categories: Sequence[str]) -> str | None:
    """scikit-learn puts None and NaN after the sorted texts, and skl2onnx writes them as words."""
    if categories[-1:] == ("nan",):
        return "nan"
    if categories[-1:] == ("None",) and max(categories) != "None":
        return "None"
    return "" if "" in categories else None
