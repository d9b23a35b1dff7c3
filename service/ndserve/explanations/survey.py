"""What has to be read off a model's graph before it can be explained. It is read once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from ndserve.card import Signature, TensorSpec
from ndserve.explanations.probes import Wiring
from ndserve.gradients.graphs import leading_to, operator_of
from ndserve.source import GraphSource, Variant

# Of the titles of layers, and of ONNX operators.
_CONVOLUTION = re.compile(r"(Conv|Deconv|LocallyConnected)\dD|^Conv(Transpose)?$")
_POINTWISE = frozenset(
    """ActivationLayer Add BatchNormalization Clip Div Dropout ElementWise Elu Gelu HardSwish
    Identity LeakyRelu Mish Mul PReLU PRelu Relu Selu Tanh""".split()
)

# A layer, or a value of a foreign graph: its name, its type and what it reads.
_Step = tuple[str, str, Sequence[str]]


@dataclass(frozen=True)
class Survey:
    signature: Signature
    # The inputs that are looked up in an embedding.
    tokens: tuple[str, ...]
    # The outputs that end in a softmax or a sigmoid.
    probabilities: frozenset[str]
    time_axes: Mapping[str, int]
    # Each convolution in order, named by the end of its normalization and activation.
    convolutions: tuple[str, ...]
    _reads: Mapping[str, Sequence[str]]

    def behind(self, name: str) -> set[str]:
        """The inputs and layers that lead to an output or a layer, itself among them."""
        found, pending = set(), [name]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._reads.get(name, ())
        return found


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
        (name, operator_of(node), [x for x in node.input if x in wiring.origins])
        for node in wiring.nodes
        for name in node.output
    ]
    reads = {name: inputs for name, _, inputs in steps}
    # A stack's output is its last layer under another name.
    reads |= {spec.name: [steps[-1][0]] for spec in signature.outputs if spec.name not in reads}
    if not signature.layers:
        inputs = tuple(_with_layout(spec, wiring) for spec in signature.inputs)
        signature = replace(signature, inputs=inputs)
    return Survey(
        signature,
        tuple(sorted({name for name, *_ in wiring.look_ups()})),
        frozenset(name for name, y in graph.outputs.items() if wiring.log_odds(y) != y),
        graph.time_axes,
        tuple(_convolutions(steps)),
        reads,
    )


def _with_layout(spec: TensorSpec, wiring: Wiring) -> TensorSpec:
    """A foreign input has its channels last if they are moved up before its first convolution."""
    for node in wiring.nodes:
        if operator_of(node) == "Conv" and spec.name in wiring.origins.get(node.input[0], ()):
            before = leading_to(node.input[:1], wiring.nodes)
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
