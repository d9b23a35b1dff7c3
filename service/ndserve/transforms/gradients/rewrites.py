"""Changes to the forward graph that come before its gradients are derived."""

from typing import Any

from onnx import NodeProto

from ndserve.transforms.builder import Scope, Tape, read_scope
from ndserve.transforms.gradients import cells
from ndserve.transforms.gradients.forward import Forward
from ndserve.transforms.graphs import (
    get_operator,
    get_subgraphs,
    pool_first,
    read_attributes,
    set_nodes,
    walk_nodes,
)


def rewrite(forward: Forward, tape: Tape, *, batch_statistics: bool) -> None:
    pool_first(forward.model.graph, ["Relu", "LeakyRelu"])
    rewriters = dict.fromkeys(cells.DEFAULT_FUNCTIONS, cells.expand_to_scan)
    if forward.version == 10:
        rewriters["Resize"] = _resize_as_in_opset_10
    if batch_statistics:
        rewriters["BatchNormalization"] = _use_batch_statistics
    if not any(get_operator(node) in rewriters for node in walk_nodes(forward.model.graph.node)):
        return
    forward.infer_shapes()
    pending = [(forward.model.graph, read_scope(forward.model.graph, tape, {}))]
    while pending:
        graph, scope = pending.pop()
        with tape.record() as nodes:
            for node in graph.node:
                tape.owner = node.name or node.output[0]
                rewriters.get(get_operator(node), _keep)(node, scope, tape)
        set_nodes(graph, nodes)
        bodies = (body for node in graph.node for body in get_subgraphs(node))
        pending += [(body, read_scope(body, tape, scope)) for body in bodies]


def _keep(node: NodeProto, scope: Scope, tape: Tape) -> None:
    tape.nodes.append(node)


def _resize_as_in_opset_10(node: NodeProto, scope: Scope, tape: Tape) -> None:
    """There onnxruntime rounds up where it shrinks an axis, which onnx's converter overlooks."""
    if read_attributes(node).get("mode", "nearest") != "nearest":
        tape.nodes.append(node)
        return
    x, scales = scope[node.input[0]], scope[node.input[2]]
    for bound, rounding in ("Max", "floor"), ("Min", "ceil"):
        how: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric"}
        x = x.apply("Resize", None, scales.apply(bound, 1), nearest_mode=rounding, **how)
    tape.alias(x, node.output[0])


def _use_batch_statistics(node: NodeProto, scope: Scope, tape: Tape) -> None:
    """As in DL4J's training pass: the variance is the biased one, and masks play no part."""
    x, axes = scope[node.input[0]].reshape(0, 0, -1), [0, 2]
    mean = x.reduce("ReduceMean", axes, keep=True)
    centred = x - mean
    variance = (centred * centred).reduce("ReduceMean", axes)
    dtype = scope[node.input[3]].dtype
    node.input[3:] = [mean.reshape(-1).cast(dtype).name, variance.cast(dtype).name]
    tape.nodes.append(node)
