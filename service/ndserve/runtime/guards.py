"""Makes a GPU refuse a row number outside its table, as the CPU does.

CUDA's Gather writes zeros there. The card bounds an input that is looked up as it is, so this is
for numbers that the graph first cuts out of an input or computes.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ndserve.gradients.graphs import find_look_ups, stored_shapes
from ndserve.source import Graph


def guard_look_ups(graph: Graph) -> Graph:
    model = onnx.load_from_string(graph.model)
    stored = stored_shapes(model.graph)
    checks = dict(graph.checks)
    for numbers, length in list(find_look_ups(model.graph)):
        if numbers in stored:
            continue
        check = f"guard/{len(checks)}"
        checks[check] = f"the input leads to a row number outside a table of {length} rows"
        half, bound, *steps = (f"{check}/{n}" for n in range(5))
        # The numbers from -length to length - 1 are those within `length` of -0.5.
        model.graph.node.extend([
            helper.make_node("Constant", [], [half], value=_scalar(0.5)),
            helper.make_node("Constant", [], [bound], value=_scalar(length)),
            helper.make_node("Cast", [numbers], [steps[0]], to=TensorProto.FLOAT),
            helper.make_node("Add", [steps[0], half], [steps[1]]),
            helper.make_node("Abs", [steps[1]], [steps[2]]),
            helper.make_node("Sub", [steps[2], bound], [check]),
        ])  # fmt: skip
        model.graph.output.add(name=check)
    if checks == graph.checks:
        return graph
    return replace(graph, model=model.SerializeToString(), checks=checks)


def _scalar(value: float) -> TensorProto:
    return numpy_helper.from_array(np.array(value, np.float32))
