"""What has to be read off a model's graph before it can be explained. It is read once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from ndserve.core.card import FREE, MASK_SUFFIX, Shape, Signature, TensorSpec
from ndserve.core.source import Array, GraphSource, Variant
from ndserve.transforms.graphs import find_ancestors, get_operator
from ndserve.transforms.probes import Wiring
from ndserve.transforms.shapes import ShapeInference

# Of the titles of layers, and of ONNX operators.
_CONVOLUTION = re.compile(r"(Conv|Deconv|LocallyConnected)\dD|^Conv(Transpose)?$")
_POINTWISE = frozenset(
    """ActivationLayer Add BatchNormalization Clip Div Dropout ElementWise Elu Gelu HardSwish
    Identity LeakyRelu Mish Mul PReLU PRelu Relu Selu Tanh""".split()
)
_SQUASHING = {"Sigmoid", "Softmax"}

# A layer, or a value of a foreign graph: its name, its type and what it reads.
_Step = tuple[str, str, Sequence[str]]


@dataclass(frozen=True)
class Survey:
    signature: Signature
    # The inputs that are looked up in an embedding.
    tokens: tuple[str, ...]
    # The outputs whose elements all come from a softmax or a sigmoid, and those where some do.
    probabilities: frozenset[str]
    partly_probabilities: frozenset[str]
    time_axes: Mapping[str, int]
    # Each convolution in order, named by the end of its normalization and activation.
    convolutions: tuple[str, ...]
    _reads: Mapping[str, Sequence[str]]
    inference: ShapeInference
    # The value of the graph behind each layer. In a foreign graph, each stands for itself.
    values: Mapping[str, str]

    def behind(self, name: str) -> set[str]:
        """The inputs and layers that lead to an output or a layer, itself among them."""
        found, pending = set(), [name]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._reads.get(name, ())
        return found

    def last_steps(self, name: str, shape: Shape, feeds: Mapping[str, Array]) -> list[int | None]:
        """For each row of an output or a layer, its last step that is not masked, if it has any."""
        if name not in self.time_axes:
            return [None] * shape[0]
        axis, signature = self.time_axes[name], self.signature
        stated = {x.name: x.shape for x in signature.layers} | {
            x.name: x.shape for x in signature.outputs
        }
        masks = (feeds.get(x.name + MASK_SUFFIX) for x in signature.inputs if x.time_axis)
        fitting = (x for x in masks if x is not None and len(x) == shape[0])
        mask = min(fitting, key=lambda x: abs(x.shape[1] - shape[axis]), default=None)
        # A free length follows the input's, also through strides. A fixed one may be unrelated.
        if mask is None or (mask.shape[1] != shape[axis] and stated[name][axis] != FREE):
            return [shape[axis] - 1] * shape[0]
        lengths = mask.shape[1] - mask[:, ::-1].argmax(axis=1)
        return [(int(n) * shape[axis] - 1) // mask.shape[1] for n in lengths]


_SURVEYS: WeakKeyDictionary[GraphSource, dict[int | None, Survey]] = WeakKeyDictionary()


def survey_of(source: GraphSource, alternative: int | None) -> Survey:
    known = _SURVEYS.setdefault(source, {})
    if alternative not in known:
        known[alternative] = _survey(source, alternative)
    return known[alternative]


def _survey(source: GraphSource, alternative: int | None) -> Survey:
    signature = source.signature
    signature = signature if alternative is None else signature.alternatives[alternative]
    graph = source.graph(Variant(alternative=alternative))
    wiring = Wiring(graph, signature)
    steps: list[_Step] = [(layer.name, layer.type, layer.inputs) for layer in signature.layers] or [
        (name, get_operator(node), [x for x in node.input if x in wiring.origins])
        for node in wiring.nodes
        for name in node.output
    ]
    reads = {name: inputs for name, _, inputs in steps}
    # A stack's output is its last layer under another name.
    reads |= {spec.name: [steps[-1][0]] for spec in signature.outputs if spec.name not in reads}
    if not signature.layers:
        inputs = tuple(_with_layout(spec, wiring) for spec in signature.inputs)
        signature = replace(signature, inputs=inputs)
    makers = {name: wiring.makers_of_elements(y) for name, y in graph.outputs.items()}
    return Survey(
        signature,
        tuple(sorted({name for name, *_ in wiring.look_ups()})),
        frozenset(name for name, found in makers.items() if found <= _SQUASHING),
        frozenset(name for name, found in makers.items() if found & _SQUASHING),
        graph.time_axes,
        tuple(_convolutions(steps)),
        reads,
        ShapeInference(wiring.model, wiring.nodes, graph.weights),
        graph.taps,
    )


def _with_layout(spec: TensorSpec, wiring: Wiring) -> TensorSpec:
    """A foreign input has its channels last if they are moved up before its first convolution."""
    for node in wiring.nodes:
        if get_operator(node) == "Conv" and spec.name in wiring.origins.get(node.input[0], ()):
            before = find_ancestors(node.input[:1], wiring.nodes)
            orders = (y.ints for x in before if x.op_type == "Transpose" for y in x.attribute)
            moved = any(order[1:2] == [len(order) - 1] for order in orders)
            return replace(spec, channels_last=moved)
    return spec


def _convolutions(steps: Sequence[_Step]) -> Iterator[str]:
    order = {name: index for index, (name, _, _) in enumerate(steps)}
    readers: dict[str, list[_Step]] = {}
    for step in steps:
        for name in step[2]:
            readers.setdefault(name, []).append(step)
    ends = set()
    for name, kind, _ in steps:
        if _CONVOLUTION.search(kind):
            # Of x * sigmoid(x), the product comes last.
            while after := [x for x, then, _ in readers.get(name, ()) if then in _POINTWISE]:
                if order[after[-1]] <= order[name]:
                    break
                name = after[-1]
            ends.add(name)
    yield from sorted(ends, key=order.__getitem__)
