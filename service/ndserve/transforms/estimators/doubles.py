"""Mends what skl2onnx writes for columns of float64, much of which onnxruntime would not load."""

import math

from onnx import ModelProto, NodeProto, TensorProto

from ndserve.transforms.builder import Tape, Value
from ndserve.transforms.estimators.nodes import ML, Nodes, find_attribute, import_standard

_DOUBLE = TensorProto.DOUBLE
# The operators whose names end in these give float32 for any input.
_NARROWING = ("Classifier", "Normalizer", "OneHotEncoder", "Regressor", "Scaler", "Vectorizer")
_HAS_WHERE = 9


def mend_doubles(model: ModelProto) -> None:
    graph, nodes = model.graph, Nodes(model)
    doubles = {x.name for x in graph.input if x.type.tensor_type.elem_type == _DOUBLE}
    if not (doubles and nodes.is_from_sklearn):
        return
    wide = [y.name for y in graph.output if y.type.tensor_type.elem_type == _DOUBLE]
    wide = [nodes.find_origin(name, ["Identity"]) for name in wide]
    tape = Tape("float64/")
    for node in graph.node:
        if node.domain != ML or not node.output or not _reads_double(node, doubles, nodes):
            tape.nodes.append(node)
        elif math.isnan(find_attribute(node, "replaced_value_float").f):
            _fill_gaps(node, tape)
            import_standard(model, _HAS_WHERE)
        elif find_attribute(node, "nodes_values").floats:
            _narrow_trees(node, tape, node.output[0] in wide)
            import_standard(model)
        else:
            tape.nodes.append(node)
    if len(tape.nodes) > len(graph.node):
        del graph.node[:]
        graph.node.extend(tape.nodes)


def _reads_double(node: NodeProto, doubles: set[str], nodes: Nodes) -> bool:
    """ONNX's own inference has no rule for most operators of ai.onnx.ml."""
    # A damaged file may have a cycle.
    for _ in nodes.makers:
        if not node.input:
            break
        name = node.input[-1 if node.op_type == "Where" else 0]
        if name not in nodes.makers:
            return name in doubles
        node = nodes.makers[name]
        if node.op_type == "Cast" or node.op_type.endswith(_NARROWING):
            return bool(find_attribute(node, "to").i == _DOUBLE)
    return False


def _fill_gaps(imputer: NodeProto, tape: Tape) -> None:
    """onnxruntime's Imputer takes no float64."""
    x = Value(tape, imputer.input[0])
    fill = tape.constant(find_attribute(imputer, "imputed_value_floats").floats, _DOUBLE)
    tape.add("Where", [x.apply("IsNaN"), fill, x], [imputer.output[0]])


def _narrow_trees(trees: NodeProto, tape: Tape, is_declared_double: bool) -> None:
    """The thresholds were rounded to float32, so a value that equals one must be rounded too."""
    results = tape.copy(trees, tape.add("Cast", trees.input, to=TensorProto.FLOAT))
    if is_declared_double:
        tape.add("Cast", results, [trees.output[0]], to=_DOUBLE)
    else:
        tape.nodes[-1].output[:] = trees.output
