"""Joins the two halves: reads a model's files into a blueprint, and starts a Model on it."""

import importlib
import importlib.util
import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import structs
from onnx import ModelProto

from ndserve.core.card import Signature
from ndserve.core.errors import ModelError, quoted
from ndserve.core.limits import OFFLINE_LIMITS, Limits
from ndserve.core.release import parse_release
from ndserve.core.scaling import Scalings, WrongNormalizer
from ndserve.core.settings import (
    Device,
    Settings,
    Table,
    TableSettings,
    merged,
    parse_settings,
    read_labels,
    read_toml,
)
from ndserve.core.signatures import ZIP_MAGIC, read_head, refuse_pointer
from ndserve.core.source import Array
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.file_kinds import is_samediff, kind_of
from ndserve.formats.network import Network, blueprint_of
from ndserve.formats.normalizer_choice import NormalizerChoice, StoredScaling, choose_normalizer
from ndserve.formats.onnx.exports import (
    Record,
    fingerprint,
    read_record,
    read_weights,
    remove_softmax_scaling,
)
from ndserve.formats.onnx.external import find_external_files, find_locations
from ndserve.formats.onnx.int8 import Int8Source
from ndserve.formats.onnx.source import OnnxSource, read_onnx
from ndserve.layers.tracing.description import MissingType, plugin_files, rebuild
from ndserve.layers.tracing.layer_source import LayerSource
from ndserve.layers.tracing.shapes import resolve_inputs
from ndserve.layers.tracing.topology import Topology, trace
from ndserve.loading.folders import ModelFiles, find_model
from ndserve.runtime.engine import Engine
from ndserve.tasks.model import Model


def load(
    model: str | PathLike[str] | Network,
    *,
    device: Device | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Load a DL4J zip, an ONNX file, a model folder or a Network.

    `settings` has the keys of model.toml, and overrides that file. Without `device`, the model's
    own setting counts, or else "auto".
    """
    overrides = merged(settings or {}, {"device": device} if device else {})
    if isinstance(model, Network):
        return Model(start(blueprint_of(model, overrides), "network", "1", "auto"))
    name, files, blueprint = open_model(Path(model), overrides)
    for note in files.ignored:
        warnings.warn(f"ndserve ignores {note}", stacklevel=2)
    return Model(start(blueprint, name, files.version, "auto"))


def open_model(path: Path, overrides: Table) -> tuple[str, ModelFiles, Blueprint]:
    """The highest version at a path that can be read."""
    entry, errors = find_model(path), dict[str, ModelError]()
    for files in entry.versions:
        failed = (f"version {number}, which failed: {error}" for number, error in errors.items())
        files = replace(files, ignored=(*files.ignored, *failed))
        try:
            return entry.name, files, read_blueprint(files, overrides)
        except ModelError as error:
            errors[files.version] = error
    raise next(iter(errors.values()))


def start(
    blueprint: Blueprint,
    name: str,
    version: str,
    default_device: Device,
    limits: Limits = OFFLINE_LIMITS,
    revision: str | None = None,
) -> Engine:
    return Engine(
        blueprint.source,
        blueprint.card,
        name=name,
        version=version,
        revision=revision or blueprint.compute_revision(),
        device=blueprint.settings.device or default_device,
        limits=limits,
    )


def read_blueprint(
    files: ModelFiles, overrides: Table, limits: Limits = OFFLINE_LIMITS
) -> Blueprint:
    if files.model is None:
        raise ModelError(files.problem)
    try:
        tables = {files.labels: read_labels(files.labels)} if files.labels else {}
        tables |= {path: read_toml(path) for path in files.settings}
        # A version's own files win, and within a folder model.toml does.
        own = files.model.parent
        table = merged(
            *(tables[p] for p in sorted(tables, key=lambda p: p.parent == own)), overrides
        )
        kind = kind_of(files.model)
        head = read_head(files.model)
        refuse_pointer(head, files.model.name)
        if is_samediff(files.model, head):
            raise ModelError(
                f"{files.model.name} is a SameDiff model, which ndserve does not read. It serves "
                "DL4J's MultiLayerNetwork and ComputationGraph, and ONNX files; if this graph was "
                "imported from another library, export that library's model to ONNX"
            )
        if head.startswith(ZIP_MAGIC):
            return _from_zip(files.model, files, parse_settings(table), limits)
        if kind == "onnx":
            return _from_onnx(files.model, files, table)
    except WrongNormalizer as error:
        raise ModelError(f"the normalizer in {files.model.name} does not fit: {error}") from None
    except OSError as error:
        name = Path(error.filename or files.model).name
        raise ModelError(f"cannot read {name}: {error.strerror or error}") from None
    except UnicodeError:
        raise ModelError(f"{files.model.name} is damaged: a name in it is not UTF-8") from None
    found = "is a normalizer" if kind == "normalizer" else f"starts with {quoted(head[:16])}"
    raise ModelError(
        f"{files.model.name} is not a DL4J zip or an ONNX file: it {found if head else 'is empty'}"
    )


def _from_zip(path: Path, files: ModelFiles, settings: Settings, limits: Limits) -> Blueprint:
    from ndserve.formats.dl4j.archive import read_zip

    releases = (
        parse_release(name or "") for name in (settings.dl4j_release, settings.conv1d_layout)
    )
    saved = read_zip(
        path, settings.input_shapes, *releases, encoding=settings.dl4j_encoding, limits=limits
    )
    source = LayerSource(saved.topology, saved.weights)
    inside = StoredScaling(saved.normalizers, saved.others)
    choice = _choose(files, inside, settings, source.signature)
    blueprint = Blueprint.of_layers(
        source,
        choice.settings,
        choice.normalizer,
        format="dl4j",
        weights_dtype=saved.weights_dtype,
        ignored=[*files.ignored, *saved.ignored, *choice.ignored],
    )
    return replace(blueprint, sources=(path, *choice.files, *plugin_files(saved.topology)))


def _from_onnx(path: Path, files: ModelFiles, table: Table) -> Blueprint:
    model = read_onnx(path)
    record = read_record(model)
    settings = parse_settings(record.settings if record else {}, table)
    external = find_external_files(find_locations(model), path).values()
    ignored = list(files.ignored)
    exported = record.settings if record else {}
    for key in "dl4j_release", "conv1d_layout", "dl4j_encoding":
        if table.get(key) not in (None, exported.get(key)):
            ignored.append(f"{key}, which acts only when a zip is read")
    topology = _stored_topology(model, record, ignored) if record else None
    topology = topology and resolve_inputs(topology, settings.input_shapes)
    precision = record.precision if record else "float32"
    if record and topology and precision == "float32":
        rebuilt = LayerSource(topology, _stored_weights(model, topology, path))
        inside = StoredScaling(exported=record.normalizer.recover_dtypes())
        choice = _choose(files, inside, settings, rebuilt.signature)
        blueprint = Blueprint.of_layers(
            rebuilt,
            choice.settings,
            choice.normalizer,
            format="export",
            weights_dtype=record.weights_dtype,
            ignored=[*ignored, *choice.ignored],
        )
        return replace(blueprint, sources=(path, *choice.files, *external, *plugin_files(topology)))
    scaled = remove_softmax_scaling(model, record) if record else Scalings()
    file = model, path, settings.input_shapes
    layers = LayerSource(topology, {}) if topology else None
    if layers:
        layers.scale(scaled)
    source = Int8Source(*file, layers) if precision == "int8" else OnnxSource(*file)
    inside = StoredScaling(exported=record.normalizer) if record else StoredScaling(is_foreign=True)
    choice = _choose(files, inside, settings, source.signature)
    ignored += choice.ignored
    blueprint = Blueprint.of_onnx(
        source, choice.settings, choice.normalizer, already_scaled=scaled, ignored=ignored
    )
    card = replace(blueprint.card, precision=precision, format="export" if layers else "onnx")
    return replace(blueprint, card=card, sources=(path, *choice.files, *external))


def _choose(
    files: ModelFiles, inside: StoredScaling, settings: Settings, signature: Signature
) -> NormalizerChoice:
    """The normalizer, with settings that name any DataVec process, so that an export does too."""
    processes = [path.name for path in files.processes]
    entries = [name for name, kind in inside.others.items() if kind == "process"]
    if (processes or entries) and settings.table.transform is None:
        settings = structs.replace(settings, table=TableSettings([*processes, *entries][0]))
    choice = choose_normalizer(files, inside, settings, signature)
    notes = [f"the DataVec process {quoted(name)}" for name in processes]
    return replace(choice, ignored=[*choice.ignored, *notes])


def _stored_topology(model: ModelProto, record: Record, ignored: list[str]) -> Topology | None:
    """An export's layers, unless it has to be served as the plain graph that it also is."""
    if record.network is None:
        return None
    # Each layer registers itself on import, and a foreign file does not wait for that.
    importlib.import_module("ndserve.layers")
    reason = "the graph was changed after it was exported"
    try:
        if record.fingerprint == fingerprint(model):
            return rebuild(record.network)
    except MissingType as error:
        reason = str(error)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        problem = quoted(error, 300)
        raise ModelError(f"the export's description of its layers is damaged: {problem}") from None
    ignored.append(f"the export's layers, and so masks and state: {reason}")
    return None


def _stored_weights(model: ModelProto, topology: Topology, path: Path) -> dict[str, Array]:
    parameters = trace(topology).builder.parameters
    return read_weights(model, {name: p.shape for name, p in parameters.items() if p.used}, path)
