"""What has to be read off a model's graph before it can be explained. It is read once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from onnx import NodeProto

from ndserve.core.card import FREE, MASK_SUFFIX, Shape, Signature, TensorSpec
from ndserve.core.source import Array, GraphSource, Variant
from ndserve.core.walks import find_reachable
from ndserve.tasks.explain.receptive_fields import ReceptiveFields
from ndserve.transforms.graphs import get_operator, read_attributes
from ndserve.transforms.probes import GraphIndex

# These match the types of layers, and ONNX operators too.
_CONVOLUTION = re.compile(r"(Conv|Deconv|LocallyConnected)\dD|^Conv(Transpose)?$")
_POINTWISE = frozenset(
    """ActivationLayer Add BatchNormalization Clip Div Dropout ElementWise Elu Gelu HardSwish
    Identity LeakyRelu Mish Mul PReLU PRelu Relu Selu Tanh""".split()
)
_PROBABILITIES = {"Sigmoid", "Softmax"}

# A step is a layer, or a value of an ONNX file. It has a name, a type and what it reads.
_Step = tuple[str, str, Sequence[str]]


@dataclass(frozen=True)
class GraphFacts:
    signature: Signature
    # These inputs are looked up in an embedding.
    tokens: tuple[str, ...]
    # A softmax or a sigmoid makes all elements of the first outputs, and some of the second.
    probabilities: frozenset[str]
    partly_probabilities: frozenset[str]
    time_axes: Mapping[str, int]
    # The convolutions are in order, each named by the end of its normalization and activation.
    convolutions: tuple[str, ...]
    _reads: Mapping[str, Sequence[str]]
    receptive_fields: ReceptiveFields
    # This names the graph's value for each layer. An ONNX file's values stand for themselves.
    values: Mapping[str, str]

    def find_upstream(self, name: str) -> set[str]:
        """Find the inputs and layers that lead to an output or a layer, itself among them."""
        return set(find_reachable([name], lambda step: self._reads.get(step, ())))

    def find_last_steps(
        self, name: str, shape: Shape, feeds: Mapping[str, Array]
    ) -> list[int | None]:
        """Find each row's last step that is not masked, if the output or layer has steps."""
        if name not in self.time_axes:
            return [None] * shape[0]
        axis, signature = self.time_axes[name], self.signature
        stated = {x.name: x.shape for x in signature.layers}
        stated |= {x.name: x.shape for x in signature.outputs}
        masks = (feeds.get(x.name + MASK_SUFFIX) for x in signature.inputs if x.time_axis)
        fitting = (x for x in masks if x is not None and len(x) == shape[0])
        mask = min(fitting, key=lambda x: abs(x.shape[1] - shape[axis]), default=None)
        # A free length follows the input's, also through strides. A fixed one may be unrelated.
        if mask is None or (mask.shape[1] != shape[axis] and stated[name][axis] != FREE):
            return [shape[axis] - 1] * shape[0]
        lengths = mask.shape[1] - mask[:, ::-1].argmax(axis=1)
        return [(int(n) * shape[axis] - 1) // mask.shape[1] for n in lengths]


_FACTS: WeakKeyDictionary[GraphSource, dict[int | None, GraphFacts]] = WeakKeyDictionary()


def get_facts(source: GraphSource, alternative: int | None) -> GraphFacts:
    known = _FACTS.setdefault(source, {})
    if alternative not in known:
        known[alternative] = _read_facts(source, alternative)
    return known[alternative]


def _read_facts(source: GraphSource, alternative: int | None) -> GraphFacts:
    signature = source.signature
    signature = signature if alternative is None else signature.alternatives[alternative]
    graph = source.graph(Variant(alternative=alternative))
    index = GraphIndex(graph, signature)
    steps: list[_Step] = [(layer.name, layer.type, layer.inputs) for layer in signature.layers] or [
        (name, get_operator(node), [x for x in node.input if x in index.origins])
        for node in index.nodes
        for name in node.output
    ]
    reads = {name: inputs for name, _, inputs in steps}
    # A stack's output is its last layer under another name.
    reads |= {spec.name: [steps[-1][0]] for spec in signature.outputs if spec.name not in reads}
    if not signature.layers:
        inputs = tuple(_add_layout(spec, index) for spec in signature.inputs)
        signature = replace(signature, inputs=inputs)
    makers = {name: index.find_last_operators(y) for name, y in graph.outputs.items()}
    return GraphFacts(
        signature,
        tuple(sorted({name for name, *_ in index.find_embeddings()})),
        frozenset(name for name, found in makers.items() if found <= _PROBABILITIES),
        frozenset(name for name, found in makers.items() if found & _PROBABILITIES),
        graph.time_axes,
        _list_convolutions(steps),
        reads,
        ReceptiveFields(index.model, index.nodes, graph.weights),
        graph.taps,
    )


def _add_layout(spec: TensorSpec, index: GraphIndex) -> TensorSpec:
    """An ONNX input has its channels last if that axis is its first convolution's axis 1."""

    def find_fed(node: NodeProto) -> str:
        return next((x for x in node.input if spec.name in index.origins.get(x, ())), "")

    convolutions = (x for x in index.nodes if get_operator(x) in ("Conv", "ConvTranspose"))
    if not (value := next(filter(None, map(find_fed, convolutions)), "")):
        return spec
    axis = 1
    while node := index.makers.get(value):
        if get_operator(node) == "Transpose" and (order := read_attributes(node).get("perm")):
            # A reshape between two transposes may have changed the rank.
            axis = order[axis % len(order)]
            axis = -1 if axis == len(order) - 1 else axis
        value = find_fed(node)
    return replace(spec, channels_last=axis == -1)


def _list_convolutions(steps: Sequence[_Step]) -> tuple[str, ...]:
    order = {name: place for place, (name, _, _) in enumerate(steps)}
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
    return tuple(sorted(ends, key=order.__getitem__))
