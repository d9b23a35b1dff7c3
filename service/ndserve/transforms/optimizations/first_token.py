"""Computes only the first token where nothing reads the others, as in a classifier's last layer.

After the last attention, an encoder works on each token by itself, and those steps hold three
quarters of a layer's multiplications.
"""

from collections import Counter
from collections.abc import Collection

from onnx import NodeProto

from ndserve.transforms.builder import Scope
from ndserve.transforms.graphs import count_readers, get_operator, read_attributes
from ndserve.transforms.optimizations.draft import GraphDraft

_ELEMENTWISE = "Add Cast Div Erf Gelu Identity Mul Pow Relu Sigmoid Sqrt Sub Tanh".split()
# Before this opset, Slice takes its bounds as attributes.
_LEAST_OPSET = 10
# A value is [rows, tokens, features], or else broadcasts to that.
_RANK, _TOKENS, _FEATURES = 3, (1, -2), (2, -1)


def rewrite(draft: GraphDraft) -> bool:
    gathers = [x for x in draft.graph.node if get_operator(x) == "Gather" and _takes_tokens(x)]
    if not gathers or draft.opset < _LEAST_OPSET:
        return False
    tape = draft.make_tape("first_token")
    values = draft.infer_values(tape)
    nodes = _find_narrow_nodes(draft, values, [x for x in gathers if _takes_first(x, values)])
    if not any(node.op_type == "MatMul" for node in nodes):
        return False
    narrow = {node.output[0] for node in nodes}
    for node in nodes:
        _cut_inputs(node, values, narrow)
    tape.insert_into(draft.graph)
    # The file's shapes of those values are no longer true.
    del draft.graph.value_info[:]
    return True


def _takes_tokens(gather: NodeProto) -> bool:
    return read_attributes(gather).get("axis") in _TOKENS


def _takes_first(gather: NodeProto, values: Scope) -> bool:
    data, index = (values[name] for name in gather.input)
    return len(data.dims or ()) == _RANK and index.constant is not None and not index.constant.any()


def _find_narrow_nodes(
    draft: GraphDraft, values: Scope, gathers: list[NodeProto]
) -> list[NodeProto]:
    """Walk back from the gathers, through the nodes of whose results only one token is read."""
    readers, narrow_readers = count_readers(draft.graph), Counter(node.input[0] for node in gathers)
    nodes, constants = [], draft.find_constants()
    for node in reversed(draft.sort_nodes()):
        result, *others = node.output
        is_narrow = not others and narrow_readers[result] == readers[result]
        if is_narrow and _is_per_token(node, values, constants):
            nodes.append(node)
            narrow_readers.update(_list_operands(node))
    return nodes


def _is_per_token(node: NodeProto, values: Scope, constants: Collection[str]) -> bool:
    operator, attributes = get_operator(node), read_attributes(node)
    inputs = [values[name] for name in node.input if name]
    if len(values[node.output[0]].dims or ()) != _RANK or any(x.dims is None for x in inputs):
        return False
    if operator == "MatMul":
        # A cut before a product with quantized weights would keep it from running in int8.
        return inputs[1].rank == 2 and inputs[1].name in constants
    if operator == "LayerNormalization":
        return attributes.get("axis", -1) in _FEATURES
    if operator == "ReduceMean":
        axes = inputs[1].constant if inputs[1:] else attributes.get("axes")
        is_along_features = axes is not None and len(axes) == 1 and axes[0] in _FEATURES
        return is_along_features and inputs[0].rank == _RANK
    return operator in _ELEMENTWISE


def _list_operands(node: NodeProto) -> list[str]:
    """These inputs line up with the result, where they have an axis for the tokens."""
    return list(node.input[:1] if node.op_type == "MatMul" else node.input)


def _cut_inputs(node: NodeProto, values: Scope, narrow: Collection[str]) -> None:
    for place, name in enumerate(_list_operands(node)):
        if name and name not in narrow and values[name].rank > 1:
            node.input[place] = values[name].slice(-2, 0, 1).name
