"""Reads an ONNX file, from elsewhere or one of our exports, into a blueprint."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from ndserve.core.card import Shape, Signature
from ndserve.core.errors import InputError, ModelError, listed
from ndserve.core.limits import Limits
from ndserve.core.scaling import Scalings
from ndserve.core.settings import Settings, Table, parse_settings
from ndserve.core.source import Array, Graph, GraphSource, Variant
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.libraries import read_library
from ndserve.formats.libraries.classifiers import add_classes
from ndserve.formats.library_settings import LibrarySettings
from ndserve.formats.make_card import make_card, scalings_in_force
from ndserve.formats.model_files import ModelFiles
from ndserve.formats.normalizer_choice import StoredScaling, choose_normalizer
from ndserve.formats.onnx.estimators import add_doubts, restore_options
from ndserve.formats.onnx.exports import read_record, remove_softmax_scaling
from ndserve.formats.onnx.external import put_inside, read_model
from ndserve.formats.onnx.source import OnnxSource
from ndserve.transforms.estimators.nodes import is_estimator
from ndserve.transforms.graphs import get_opset
from ndserve.transforms.pooling import LEAST_OPSET


def read_onnx_file(path: Path, files: ModelFiles, table: Table, limits: Limits) -> Blueprint:
    model, weights, external = read_model(path)
    record = read_record(model)
    exported, precision = (record.settings, record.precision) if record else ({}, "float32")
    settings = parse_settings(exported, table)
    for key in "dl4j_release", "conv1d_layout", "dl4j_encoding":
        if table.get(key) not in (None, exported.get(key)):
            files = files.ignore(f"{key}, which acts only when a zip is read")
    if record and files.library_files:
        names = listed(file.name for file in files.library_files)
        files = files.ignore(f"{names}, since an export holds what its library saved")
    layers = None
    if record and record.network is not None:
        # A foreign file does not wait for the layers to be imported.
        from ndserve.formats.layered import read_weights, rebuild_layers

        layers, files = rebuild_layers(model, record, settings, files)

    if record and layers and precision == "float32":
        read_weights(model, weights, layers)
        inside = StoredScaling(exported=record.normalizer.recover_dtypes())
        library, notes = _add_datavec(record.library, files, settings, layers.signature, exported)
        files = files.ignore(*notes)
        choice = choose_normalizer(files, inside, settings, layers.signature)
        choice = replace(choice, files=(*choice.files, *external))
        blueprint = Blueprint.of_layers(layers, choice, "export", record.weights_dtype, library)
        return blueprint.credit_settings([(path.name, exported)])

    if is_estimator(model):
        # What is read of an estimator's weights, such as its classes, has to be inside.
        put_inside(model, weights)
        weights = {}
    # An export's own nodes do this scaling already.
    scaled = remove_softmax_scaling(model, record) if record else Scalings()
    if layers:
        layers.scale(scaled)
    if settings.optimize and not record:
        files = files.ignore(*restore_options(model, files.library_files))
    graph = model, weights, settings.input_shapes
    source = Int8Source(*graph, layers) if precision == "int8" else OnnxSource(*graph)
    inside = StoredScaling(exported=record.normalizer) if record else StoredScaling(is_foreign=True)
    choice = choose_normalizer(files, inside, settings, source.signature)
    settings, normalizer = choice.settings, choice.normalizer
    scalings = scalings_in_force(settings, normalizer, source.signature)
    if not scaled:
        source.scale(scalings)
    elif scalings != scaled:
        raise ModelError("this export's graph holds its scaling, which settings cannot change")
    if settings.optimize and precision == "float32":
        source.correct_conversion()
    if record:
        # An export answers as it did when it was made, whatever lies beside it now.
        library = record.library
    else:
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        library = read_library(path.name, metadata, files.library_files, source.signature)
        library = add_doubts(library, model, files.library_files, settings)
    library = add_classes(library, source.scores)
    library, notes = _add_datavec(library, files, settings, source.signature, exported)
    format = "export" if layers else "onnx"
    card = make_card(source.signature, settings, scalings, None, format, library)
    if card.text and card.text.embedding and (opset := get_opset(model)) < LEAST_OPSET:
        refusal = f"pooling needs opset {LEAST_OPSET}, and the graph has {opset}; export it again"
        text = replace(card.text, embedding=None)
        card = replace(card, text=text, refusals=card.refusals | {"embed": refusal})
    if card.text and card.text.embedding:
        source.pool(card.text.embedding)
    ignored = (*choice.ignored, *notes, *source.ignored, *card.ignored)
    card = replace(card, precision=precision, ignored=ignored)
    sources = (*choice.files, *external)
    blueprint = Blueprint(source, settings, normalizer, scalings, card, sources, library)
    return blueprint.credit_settings([(path.name, exported)])


def _add_datavec(
    library: LibrarySettings | None,
    files: ModelFiles,
    settings: Settings,
    signature: Signature,
    exported: Table,
) -> tuple[LibrarySettings | None, tuple[str, ...]]:
    """Add a process or a schema that lies beside the file, and give notes on those left unused."""
    if not (files.processes or files.schemas):
        return library, ()
    # Few ONNX files have either, and the others start sooner without the readers.
    from ndserve.formats.dl4j.companions import read_companions

    files = replace(files, ignored=())
    library, files = read_companions(files, settings, signature, library, exported)
    return library, files.ignored


class Int8Source(OnnxSource):
    """An int8 export runs its own graph. `layers`, with no weights, say what inputs it takes."""

    def __init__(
        self,
        model: ModelProto,
        weights: Mapping[str, Array],
        input_shapes: Mapping[str, Shape],
        layers: GraphSource | None,
    ) -> None:
        super().__init__(model, weights, input_shapes)
        self._layers = layers
        if layers:
            stated = layers.signature
            self.signature = replace(stated, inputs=stated.required_inputs, alternatives=())
            self.activations, self.private = layers.activations, layers.private
        self.signature = replace(self.signature, finite_only=True)

    def graph(self, variant: Variant) -> Graph:
        if variant != Variant(empty=variant.empty, cuda=variant.cuda):
            raise InputError(
                f"an int8 export {_describe_lack(variant)}; use its float32 source for that"
            )
        graph = super().graph(variant)
        return replace(graph, check=self._layers.graph(variant).check) if self._layers else graph


def _describe_lack(variant: Variant) -> str:
    if variant.backward:
        return "has no gradients"
    if variant.masks:
        return "takes no masks"
    if variant.stateful:
        return "takes no state"
    return f"gives no inner layers, such as {listed(variant.activations)}"
