"""Changes to the forward graph that come before its gradients are derived."""

from typing import Any

from onnx import NodeProto, numpy_helper

from ndserve.transforms.builder import Tape
from ndserve.transforms.gradients import cells
from ndserve.transforms.gradients.forward import Forward
from ndserve.transforms.graphs import (
    Scope,
    attributes_of,
    bodies_of,
    operator_of,
    pool_first,
    scope_of,
    set_nodes,
    walk_nodes,
)


def rewrite(forward: Forward, tape: Tape, *, batch_statistics: bool) -> None:
    pool_first(forward.model.graph, ["Relu", "LeakyRelu"])
    rewriters = dict.fromkeys(cells.DEFAULT_FUNCTIONS, cells.write_out)
    if forward.version == 10:
        rewriters["Resize"] = _resize_as_in_opset_10
    if batch_statistics:
        rewriters["BatchNormalization"] = _use_batch_statistics
    if not any(operator_of(node) in rewriters for node in walk_nodes(forward.model.graph.node)):
        return
    forward.infer_shapes()
    pending = [(forward.model.graph, scope_of(forward.model.graph, tape, {}))]
    while pending:
        graph, scope = pending.pop()
        with tape.recording() as nodes:
            for node in graph.node:
                tape.owner = node.name or node.output[0]
                rewriters.get(operator_of(node), _keep)(node, scope, tape)
        set_nodes(graph, nodes)
        bodies = (body for node in graph.node for body in bodies_of(node))
        pending += [(body, scope_of(body, tape, scope)) for body in bodies]
    constants = (numpy_helper.from_array(array, name) for name, array in tape.constants.items())
    forward.model.graph.initializer.extend(constants)
    tape.constants.clear()


def _keep(node: NodeProto, scope: Scope, tape: Tape) -> None:
    tape.nodes.append(node)


def _resize_as_in_opset_10(node: NodeProto, scope: Scope, tape: Tape) -> None:
    """There onnxruntime rounds up where it shrinks an axis, which onnx's converter overlooks."""
    if attributes_of(node).get("mode", "nearest") != "nearest":
        tape.nodes.append(node)
        return
    x, scales = scope[node.input[0]], scope[node.input[2]]
    for bound, rounding in ("Max", "floor"), ("Min", "ceil"):
        how: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric"}
        x = x.apply("Resize", None, scales.apply(bound, 1), nearest_mode=rounding, **how)
    tape.name(x, node.output[0])


def _use_batch_statistics(node: NodeProto, scope: Scope, tape: Tape) -> None:
    """As in DL4J's training pass: the variance is the biased one, and masks play no part."""
    x, axes = scope[node.input[0]].reshape(0, 0, -1), [0, 2]
    mean = x.reduce("ReduceMean", axes, keep=True)
    centred = x - mean
    variance = (centred * centred).reduce("ReduceMean", axes)
    dtype = scope[node.input[3]].dtype
    node.input[3:] = [mean.reshape(-1).cast(dtype).name, variance.cast(dtype).name]
    tape.nodes.append(node)
