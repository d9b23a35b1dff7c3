"""Reads a model's files into a blueprint, and starts a Model on it."""

import pkgutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ndserve.core.errors import ModelError
from ndserve.core.limits import OFFLINE_LIMITS, Limits
from ndserve.core.scaling import WrongNormalizer
from ndserve.core.settings import Device, Table, merge_tables, read_labels, read_toml
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.model_files import ModelFiles
from ndserve.formats.registry import choose_format
from ndserve.loading.folders import find_model
from ndserve.loading.hub import download_if_remote
from ndserve.loading.word_vectors import add_word_vectors
from ndserve.processing.setup import add_processing, find_plugin_files
from ndserve.runtime.engine import Engine
from ndserve.runtime.memory import MemoryAllowance
from ndserve.tasks.model import Model

if TYPE_CHECKING:
    from ndserve.formats.network import Network


def load(
    model: "str | PathLike[str] | Network",
    *,
    device: Device | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Load a model to run in this process.

    Args:
        model: A DL4J zip, an ONNX file, a model folder, `hf://OWNER/NAME[@REVISION]` or a
            `Network`.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`. By default, the model's own setting
            counts, or else `"auto"`.
        settings: The keys of model.toml, which override that file.

    Returns:
        The model, after a trial run.

    Raises:
        ModelError: If the files or the settings are wrong.
        DeviceError: If a GPU was asked for and does not work.

    Example:
        >>> ndserve.load("models/digits", device="cpu").metadata["format"]
        'dl4j'
    """
    overrides = merge_tables(settings or {}, {"device": device} if device else {})
    if not isinstance(model, str | PathLike):
        from ndserve.formats.network import Network, make_blueprint

        if isinstance(model, Network):
            blueprint = make_blueprint(model, overrides)
            if blueprint.settings.text.vectors is not None:
                raise ModelError("a Network has no folder for text.vectors; export it beside them")
            return Model(start(blueprint, "network", "1", "auto"))
    name, files, blueprint = open_model(Path(model), overrides)
    for note in files.ignored:
        warnings.warn(f"ndserve ignores {note}", stacklevel=2)
    return Model(start(blueprint, name, files.version, "auto"))


def open_model(path: Path, overrides: Table) -> tuple[str, ModelFiles, Blueprint]:
    """Read the highest version at a path that can be read."""
    file = overrides.get("file")
    entry, errors = find_model(download_if_remote(path, file), file), dict[str, ModelError]()
    for files in entry.versions:
        failed = (f"version {number}, which failed: {error}" for number, error in errors.items())
        files = files.ignore(*failed)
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
    allowance: MemoryAllowance | None = None,
) -> Engine:
    card = add_processing(blueprint.card, blueprint.settings, limits)
    if blueprint.sources:
        blueprint = replace(blueprint, sources=(*blueprint.sources, *find_plugin_files(card)))
    return Engine(
        blueprint.source,
        card,
        name=name,
        version=version,
        revision=revision or blueprint.compute_revision(),
        device=blueprint.settings.device or default_device,
        limits=limits,
        allowance=allowance or MemoryAllowance(),
    )


def read_blueprint(
    files: ModelFiles, overrides: Table, limits: Limits = OFFLINE_LIMITS
) -> Blueprint:
    if files.model is None:
        # A damaged model.toml may be why, since it can name the file.
        for path in files.settings:
            with suppress(OSError):
                read_toml(path)
        raise ModelError(files.problem)
    try:
        tables = {files.labels: read_labels(files.labels)} if files.labels else {}
        tables |= {path: read_toml(path) for path in files.settings}
        # An inner folder's files win, and within a folder model.toml does.
        own = files.model.parent
        order = sorted(tables, key=lambda path: (path.parent == own, path.parent == own.parent))
        table = merge_tables(*(tables[path] for path in order), overrides)
        read = pkgutil.resolve_name(choose_format(files.model).reader)
        blueprint: Blueprint = read(files.model, files, table, limits)
        if blueprint.settings.text.vectors is not None:
            is_exported = "vectors" not in table.get("text", ())
            blueprint = add_word_vectors(blueprint, files, limits, is_exported=is_exported)
    except WrongNormalizer as error:
        raise ModelError(f"the normalizer in {files.model.name} does not fit: {error}") from None
    except OSError as error:
        name = Path(error.filename or files.model).name
        raise ModelError(f"cannot read {name}: {error.strerror or error}") from None
    except UnicodeError:
        raise ModelError(f"{files.model.name} is damaged: a name in it is not UTF-8") from None
    sources = [(path.name, tables[path]) for path in order]
    return blueprint.credit_settings([*sources, ("--set or `settings`", overrides)])
