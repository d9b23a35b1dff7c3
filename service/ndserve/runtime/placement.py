"""Finds the nodes that onnxruntime leaves on the CPU although the session is on CUDA."""

from collections.abc import Collection, Iterable

import onnx
import onnxruntime as ort

from ndserve.runtime.devices import CUDA

_READS_A_SHAPE = ("Shape", "Size")
# These operators take only sizes, but what they make is as large as the sizes say.
_FILLS = ("ConstantOfShape", "Expand", "Range", "Tile")


class Placement:
    """Make the session from `model` and `options`, then pass it to `list_cpu_nodes`."""

    def __init__(self, model: bytes, options: ort.SessionOptions) -> None:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        parsed = onnx.load_from_string(model)
        self._shape_arithmetic: set[str] = set()
        self._names: set[str] = set()
        self._walk(parsed.graph, set(), set())
        self.model: bytes = parsed.SerializeToString()

    def list_cpu_nodes(self, session: ort.InferenceSession) -> list[str]:
        """Arithmetic on shapes is left out, since it is on the CPU by design."""
        return [
            node.name or node.op_type
            for part in session.get_provider_graph_assignment_info()
            if part.ep_name != CUDA
            for node in part.get_nodes()
            if node.name not in self._shape_arithmetic
            # onnxruntime adds a Gather of its own when it moves a Transpose past a Shape.
            and (node.op_type != "Gather" or node.name in self._names)
        ]

    def _walk(self, graph: onnx.GraphProto, constants: set[str], sizes: set[str]) -> None:
        constants = constants | {"", *(tensor.name for tensor in graph.initializer)}
        sizes, names = set(sizes), {node.name for node in graph.node}
        for node in graph.node:
            # onnxruntime reports a node by its name, which a file need not give.
            if not node.name and node.output and node.output[0] not in names:
                node.name = node.output[0]
            self._names.add(node.name)
            bodies = [item.g for item in node.attribute if item.HasField("g")]
            for body in bodies:
                self._walk(body, constants, sizes)
            varying = set(node.input) - constants
            if not varying and not bodies:
                constants.update(node.output)
            elif node.op_type in _READS_A_SHAPE or (
                varying <= sizes and node.op_type not in _FILLS and not bodies
            ):
                sizes.update(node.output)
                self._shape_arithmetic.add(node.name)


def find_layers(nodes: Iterable[str], layers: Collection[str]) -> set[str]:
    """The layer of each node, whose name starts `<layer>/`. A foreign node stands for itself."""
    return {
        max((name for name in layers if node.startswith(f"{name}/")), key=len, default=node)
        for node in nodes
    }
