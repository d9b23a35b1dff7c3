"""Turns configuration.json, of a layer stack or a graph, into a topology."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ndserve import layers
from ndserve.core.errors import ModelError, listed, quoted
from ndserve.core.release import Release
from ndserve.formats.dl4j.components import Converter
from ndserve.formats.dl4j.releases import SavedBy
from ndserve.layers.tracing.component import class_and_fields
from ndserve.layers.tracing.layer import Layer
from ndserve.layers.tracing.topology import Node, Topology, stack_topology

# Since M1, DL4J transposes between neighbours of these kinds when their layouts differ.
_SWAPPED = (
    layers.Conv1D,
    layers.Pooling1D,
    layers.SimpleRnn,
    layers.LSTM,
    layers.EmbeddingSequence,
)
_SWAPPED_WRONGLY = (
    layers.SpaceToBatch, layers.SpaceToDepth, layers.Upsampling2D, layers.ZeroPadding2D,
    layers.Cropping2D, layers.SeparableConv2D, layers.DepthwiseConv2D, layers.Deconv2D,
)  # fmt: skip
_MALFORMED = (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError)


class NetworkReader:
    def __init__(self, saved_by: SavedBy, conv1d_layout: Release | None) -> None:
        self._saved_by = saved_by
        self._conv1d_layout = conv1d_layout
        self._converter = Converter()
        # The rules about neighbours look at the previous layer without its preprocessor.
        self._previous: Layer | None = None

    @property
    def ignored(self) -> list[str]:
        return list(self._converter.ignored)

    def read(self, config: Any) -> Topology:
        with _locate_errors("configuration.json"):
            if isinstance(config, dict) and config.get("confs"):
                topology = self._read_stack(config)
            elif isinstance(config, dict) and config.get("vertices"):
                topology = self._read_graph(config)
            else:
                raise ValueError("it has neither `confs` (a layer stack) nor `vertices` (a graph)")
        _drop_wrong_3d_sizes(topology)
        return replace(topology, dl4j=self._saved_by.release)

    def _read_stack(self, config: Mapping[str, Any]) -> Topology:
        confs, preprocessors = config["confs"], config.get("inputPreProcessors") or {}
        names = [class_and_fields(conf["layer"])[1].get("layerName") for conf in confs]
        # A stack may repeat a name, which then identifies no layer.
        uses = Counter(name or f"layer{index}" for index, name in enumerate(names))
        named = []
        for index, (conf, name) in enumerate(zip(confs, names, strict=True)):
            name = str(name) if name and uses[name] == 1 else f"layer{index}"
            with _locate_errors(f"layer {name!r}"):
                layer = self._read_layer(conf, preprocessors.get(str(index)), follows=True)
            named.append((name, layer))
        return stack_topology((), named)

    def _read_graph(self, config: Mapping[str, Any]) -> Topology:
        inputs, feeds = config["networkInputs"], config["vertexInputs"]
        vertices, outputs = config["vertices"], config["networkOutputs"]
        for names in (inputs, outputs, *(feeds[vertex] for vertex in vertices)):
            if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
                raise ValueError(f"expected a list of names, got {quoted(names)}")
        sources = {source for vertex in vertices for source in feeds[vertex]}
        if strangers := (sources.difference(inputs) | set(outputs)) - vertices.keys():
            name = quoted(min(strangers))
            raise ValueError(f"it refers to {name}, which is not a layer or an input")
        computed = sort_topologically(inputs, {name: feeds[name] for name in vertices})
        order = [name for name in config.get("topologicalOrderStr") or computed if name in vertices]
        done = set(inputs)
        for name in order:
            if done.issuperset(feeds[name]):
                done.add(name)
        if not inputs or not outputs or done != {*inputs, *vertices} or len(order) != len(vertices):
            raise ValueError(f"no order runs its layers; stuck at {listed(vertices.keys() - done)}")

        nodes: list[Node] = []
        for name in order:
            with _locate_errors(f"layer {name!r}"):
                kind, vertex = class_and_fields(vertices[name])
                if kind.rpartition(".")[2] == "LayerVertex":
                    follows = bool(nodes) and nodes[-1].name in feeds[name]
                    conf, preprocessor = vertex["layerConf"], vertex.get("preProcessor")
                    layer = self._read_layer(conf, preprocessor, follows)
                    # Before beta2, a graph called another method of the layer than a stack did.
                    old = self._saved_by.release < Release.BETA2
                    if old and type(self._previous) is layers.AutoEncoder:
                        self._previous.reconstruct = True
                else:
                    layer, self._previous = self._converter.convert_layer(vertices[name]), None
            nodes.append(Node(name, layer, tuple(feeds[name])))
        return Topology(dict.fromkeys(inputs, ()), tuple(nodes), {name: name for name in outputs})

    def _read_layer(self, conf: Mapping[str, Any], preprocessor: Any, follows: bool) -> Layer:
        layer = self._converter.convert_layer(conf["layer"], conf.get("variables"))
        self._settle_release(layer)
        if class_and_fields(conf["layer"])[1].get("activationFunction") == "leakyrelu":
            note = "leakyreluAlpha: as in every DL4J since 0.7.2, the slope is 0.01"
            self._converter.ignored[note] = None
        before = [self._converter.convert_layer(preprocessor)] if preprocessor else []
        if follows and self._previous and self._swaps_layout(self._previous, layer):
            before.append(layers.Permute((2, 1)))
        self._previous = layer
        return layers.Chain((*before, layer)) if before else layer

    def _settle_release(self, layer: Layer) -> None:
        """Fix what depends on the release, in this layer and in those that it wraps."""
        for value in vars(layer).values():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, Layer):
                    self._settle_release(inner)
        if isinstance(layer, layers.LocallyConnected2D):
            self._saved_by.settle("the order of LocallyConnected2D's positions", "dl4j_release")
        if isinstance(layer, layers.Capsules) and self._saved_by.may_be_later:
            raise ModelError(
                "capsule routing changed in DL4J 1.0.0-beta7, and this file does not show which "
                'release saved it. Set dl4j_release = "beta6", "beta7" or "M1" in model.toml'
            )
        if isinstance(layer, layers.Conv1D):
            sizes = (layer.kernel_size, layer.n_in, layer.n_out)
            if self._conv1d_layout is None and sum(size != 1 for size in sizes) > 1:
                self._saved_by.settle("the layout of Convolution1DLayer's weights", "conv1d_layout")
            layer.kernel_first = (self._conv1d_layout or self._saved_by.release) is Release.M1

    def _swaps_layout(self, previous: Layer, layer: Layer) -> bool:
        def are_both(kinds: tuple[type[Layer], ...]) -> bool:
            return type(previous) in kinds and type(layer) in kinds

        if getattr(previous, "channels_last", None) == getattr(layer, "channels_last", None):
            return False
        if not (are_both(_SWAPPED) or are_both(_SWAPPED_WRONGLY)):
            return False
        what = "what happens between neighbouring layers of different layouts"
        if self._saved_by.settle(what, "dl4j_release") is not Release.M1:
            return False
        if are_both(_SWAPPED_WRONGLY):
            raise ValueError("it mixes NCHW and NHWC with the layer before, which DL4J mishandles")
        return True


def _drop_wrong_3d_sizes(topology: Topology) -> None:
    """DL4J records wrong sizes after these layers, and runs because its 3D flatten is lax."""
    parts = [part for node in topology.nodes for part in node.layer.parts()]
    misleading = False
    for part in parts:
        misleading |= isinstance(part, layers.Deconv3D | layers.Upsampling3D)
        if misleading and isinstance(part, layers.Flatten) and len(part.row_shape or ()) == 4:
            part.row_shape = None


def sort_topologically(inputs: Sequence[str], feeds: Mapping[str, Sequence[str]]) -> list[str]:
    """The order of ComputationGraph.calculateIndices, in which old files store their weights."""
    names = [*inputs, *feeds]
    number = {name: index for index, name in enumerate(names)}
    waiting = {name: set(feeds.get(name, ())) for name in names}
    consumers: dict[str, list[str]] = {name: [] for name in names}
    for name in feeds:
        for source in waiting[name]:
            consumers[source].append(name)
    order, queue = [], deque(name for name in names if not waiting[name])
    while queue:
        current = queue.popleft()
        order.append(current)
        # DL4J walks a HashSet<Integer>, so by bucket: consumer 16 comes before consumer 15.
        buckets = 16
        while len(consumers[current]) > 0.75 * buckets:
            buckets *= 2
        for name in sorted(consumers[current], key=lambda name: number[name] % buckets):
            waiting[name].remove(current)
            if not waiting[name]:
                queue.append(name)
    return order


@contextmanager
def _locate_errors(what: str) -> Iterator[None]:
    """Name the place in every failure, including those from JSON of the wrong structure."""
    try:
        yield
    except ModelError as error:
        raise ModelError(str(error) if what.endswith(".json") else f"{what}: {error}") from None
    except KeyError as missing:
        raise ModelError(f"{what} lacks the field {missing}") from None
    except _MALFORMED as error:
        raise ModelError(f"{what}: {error}") from None
