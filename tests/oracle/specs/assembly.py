"""Turns a finished draft into the calls on DL4J's network builders."""

from __future__ import annotations

from ..recipe import Recipe, built, new
from .activations import activation
from .draft import SEQUENCE, Draft, Tensor
from .spec import Spec

_RECURRENT = {"LSTM", "GravesLSTM", "SimpleRnn"}
# Whatever else treats each time step alone, so that rnnTimeStep has a meaning.
_STEPWISE = _RECURRENT | {
    *("ActivationLayer", "DenseLayer", "DropoutLayer", "EmbeddingLayer", "MaskLayer"),
    *("ElementWiseMultiplicationLayer", "FrozenLayer", "FrozenLayerWithBackprop", "MaskZeroLayer"),
    *("RnnLossLayer", "RnnOutputLayer", "TimeDistributed", "AutoEncoder", "ConvolutionLayer"),
    *("ElementWiseVertex", "MergeVertex", "ScaleVertex", "ShiftVertex", "SubsetVertex"),
    *("FeedForwardToRnnPreProcessor", "RnnToFeedForwardPreProcessor"),
    *("CnnToRnnPreProcessor", "RnnToCnnPreProcessor"),
}


def assemble(d: Draft, outputs: list[Tensor], family: str, weights: str, *, edited: bool) -> Spec:
    """A stack where the draft is a chain (mostly), else a graph."""
    settings = new("NeuralNetConfiguration$Builder").having(
        dataType=None if weights == "float" else weights.upper(),
        # Layers with no use for an activation inherit this one all the same.
        activation=d.maybe(activation(d), 0.2),
    )
    if _is_chain(d) and len(outputs) == 1 and d.chance(0.7):
        input_names, output_names = ["input"], ["output"]
        network = new("MultiLayerNetwork", _stack(d, settings)).then("init")
        network = _edit_stack(d, network) if edited else network
    else:
        input_names = [source.tensor.source for source in d.inputs]
        output_names = [tensor.source for tensor in outputs]
        network = new("ComputationGraph", _graph(d, settings, output_names)).then("init")
        network = _edit_graph(d, network) if edited else network

    inputs = dict(zip(input_names, d.inputs, strict=True))
    ends = {name: source.tensor for name, source in inputs.items()}
    ends |= dict(zip(output_names, outputs, strict=True))
    steps = _is_stepwise(d, list(ends.values()))
    return Spec(
        family,
        network,
        inputs={name: source.data for name, source in inputs.items()},
        masks={name: source.mask for name, source in inputs.items() if source.mask is not None},
        weights=weights,
        channels_last=d.inputs[0].tensor.channels_last,
        time_axes={name: 1 if end.channels_last else 2 for name, end in ends.items() if steps},
    )


def _is_chain(d: Draft) -> bool:
    previous = [d.inputs[0].tensor.source, *(node.name for node in d.nodes[:-1])]
    links = zip(d.nodes, previous, strict=True)
    return len(d.inputs) == 1 and all(n.is_layer and n.sources == [name] for n, name in links)


def _is_stepwise(d: Draft, ends: list[Tensor]) -> bool:
    recipes = [recipe for n in d.nodes for recipe in (n.recipe, n.preprocessor) if recipe]
    classes = {name for recipe in recipes for name in recipe.classes()}
    layers = {name for name in classes if not name.startswith("Activation")}
    sequences = all(end.rank == SEQUENCE and end.extent == ends[0].extent for end in ends)
    return sequences and bool(layers & _RECURRENT) and layers <= _STEPWISE


def _stack(d: Draft, settings: Recipe) -> Recipe:
    builder, named = settings.then("list"), d.chance(0.3)
    for index, node in enumerate(d.nodes):
        layer = node.recipe.then("setLayerName", node.name) if named else node.recipe
        builder = builder.then("layer", index, layer)
        if node.preprocessor:
            builder = builder.then("inputPreProcessor", index, node.preprocessor)
    return builder.having(setInputType=d.inputs[0].input_type if d.typed else None).then("build")


def _graph(d: Draft, settings: Recipe, outputs: list[str]) -> Recipe:
    builder = settings.then("graphBuilder").having(addInputs=[i.tensor.source for i in d.inputs])
    # The JSON keeps the order of these calls, which need not be topological.
    for index in d.rng.permutation(len(d.nodes)) if d.chance(0.7) else range(len(d.nodes)):
        node = d.nodes[index]
        if node.is_layer:
            preprocessor = [node.preprocessor] if node.preprocessor else []
            builder = builder.then("addLayer", node.name, node.recipe, *preprocessor, node.sources)
        else:
            builder = builder.then("addVertex", node.name, node.recipe, node.sources)
    input_types = [source.input_type for source in d.inputs] if d.typed else None
    return builder.having(setOutputs=outputs, setInputTypes=input_types).then("build")


def _edit_stack(d: Draft, network: Recipe) -> Recipe:
    """Freeze the first layers and resize the last, as transfer learning does."""
    last = len(d.nodes) - 1
    editor = new("TransferLearning$Builder", network).having(
        fineTuneConfiguration=built("FineTuneConfiguration"),
        setFeatureExtractor=d.integer(0, last - 1),
    )
    return editor.then("nOutReplace", last, d.integer(2, 9), "XAVIER").then("build")


def _edit_graph(d: Draft, network: Recipe) -> Recipe:
    editor = new("TransferLearning$GraphBuilder", network).having(
        fineTuneConfiguration=built("FineTuneConfiguration"),
        setFeatureExtractor=[d.pick(d.nodes[:-1]).name],
    )
    return editor.then("nOutReplace", d.nodes[-1].name, d.integer(2, 9), "XAVIER").then("build")
