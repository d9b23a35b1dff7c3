"""Reads the zip that DL4J's ModelSerializer writes."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ndserve.core.errors import ModelError, listed
from ndserve.core.limits import Limits
from ndserve.core.release import parse_release
from ndserve.core.settings import Table, parse_settings
from ndserve.core.source import Array
from ndserve.core.weight_store import WeightStore
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.dl4j import releases
from ndserve.formats.dl4j.arrays import Header, Stream, read_float32, read_header
from ndserve.formats.dl4j.networks import NetworkReader
from ndserve.formats.dl4j.zips import COEFFICIENTS, CONFIGURATION, REQUIRED_ENTRIES, open_zip
from ndserve.formats.layered import find_yolo
from ndserve.formats.model_files import Kind, ModelFiles, classify_stream
from ndserve.formats.normalizer_choice import StoredScaling, choose_normalizer
from ndserve.layers.tracing.builder import Parameter
from ndserve.layers.tracing.layer_source import LayerSource
from ndserve.layers.tracing.shapes import resolve_inputs
from ndserve.layers.tracing.topology import trace

_EXPECTED = (*REQUIRED_ENTRIES, "noParams.marker", "updaterState.bin", "updater.bin")
# These entries become Python objects, at many times their size. A layer takes 2 KB and 70 values.
_LARGEST_CONFIGURATION, _LARGEST_NORMALIZERS = 32 << 20, 64 << 20
_MOST_JSON_VALUES = 2_000_000
_DTYPE_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def read_zip(path: Path, files: ModelFiles, table: Table, limits: Limits) -> Blueprint:
    settings = parse_settings(table)
    release = parse_release(settings.dl4j_release or "")
    conv1d_layout = parse_release(settings.conv1d_layout or "")
    with open_zip(path) as archive:
        names = archive.namelist()
        for required in REQUIRED_ENTRIES:
            if required not in names:
                raise ModelError(
                    f"{path.name} is not a DL4J model: it has no {required}, only {listed(names)}"
                )
        raw = _read_entry(archive, CONFIGURATION, limits, _LARGEST_CONFIGURATION)
        text, notes = _decode(raw, settings.dl4j_encoding)
        entry = archive.getinfo(COEFFICIENTS)
        _check_size(COEFFICIENTS, entry.file_size, limits)
        with archive.open(entry) as file:
            stream = Stream(file, entry.file_size, COEFFICIENTS)
            header = read_header(stream) if entry.file_size else None
            if header:
                _check_size(f"{COEFFICIENTS}, as float32,", 4 * header.count, limits)
            found = releases.detect(text, header, entry.date_time, conv1d_layout)
            reader = NetworkReader(releases.SavedBy(release) if release else found, conv1d_layout)
            topology = resolve_inputs(reader.read(_parse_json(text)), settings.input_shapes)
            weights = _read_weights(stream, header, trace(topology).builder.parameters)
        others = _classify_entries(archive, [name for name in names if name not in _EXPECTED])
        stored = [name for name, kind in others.items() if kind == "normalizer"]
        kept = {name: kind for name, kind in others.items() if kind != "normalizer"}
        if has_companions := bool(kept or files.processes or files.schemas):
            # Few zips have any, and the others start sooner without the readers.
            from ndserve.formats.dl4j.companions import read_companions
            from ndserve.formats.dl4j.saved_objects import open_entries

            entries = open_entries(archive, kept, settings.dl4j_encoding)
        # Normalizers stay bytes, because a damaged one must not matter under `normalize = false`.
        normalizers = {
            name: _read_entry(archive, name, limits, _LARGEST_NORMALIZERS // len(stored))
            for name in stored
        }
    source, grid = LayerSource(topology, weights), find_yolo(topology)
    files = files.ignore(*notes, *reader.ignored)
    library, signature = None, source.signature
    if has_companions:
        library, files = read_companions(files, settings, signature, entries=entries, grid=grid)
    inside = StoredScaling(normalizers, others)
    choice = choose_normalizer(files, inside, settings, source.signature)
    dtype = _DTYPE_NAMES.get(header.dtype, header.dtype.lower()) if header else None
    return Blueprint.of_layers(source, choice, "dl4j", dtype, library)


def _decode(raw: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The JSON is in the saving JVM's charset, which the zip does not name. Only names can tell."""
    try:
        return raw.decode(encoding or "utf-8-sig"), []
    except UnicodeDecodeError as error:
        if encoding:
            raise ModelError(f"{CONFIGURATION} is not in that dl4j_encoding: {error}") from None
    note = (
        f"the encoding of {CONFIGURATION}, which is not UTF-8, and reads it as Latin-1; if a "
        'name looks wrong, set dl4j_encoding to that of the JVM that saved it, such as "cp1251"'
    )
    return raw.decode("utf-8-sig", "surrogateescape").translate(_LATIN_1), [note]


def _classify_entries(archive: zipfile.ZipFile, names: list[str]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for name in names:
        with archive.open(name) as file:
            kinds[name] = classify_stream(name, file)
    return kinds


def _check_size(name: str, size: int, limits: Limits, largest: float = math.inf) -> None:
    found = f"{name} unpacks to {size} bytes"
    if size > limits.max_entry_bytes:
        raise ModelError(str(limits.refuse("max_entry_bytes", found)))
    if size > largest:
        raise ModelError(f"{found}; the limit is {largest}")


def _read_entry(archive: zipfile.ZipFile, name: str, limits: Limits, largest: int) -> bytes:
    size = archive.getinfo(name).file_size
    _check_size(name, size, limits, largest)
    with archive.open(name) as file:
        return file.read(size + 1)


def _parse_json(text: str) -> object:
    if sum(map(text.count, ",[{")) > _MOST_JSON_VALUES:
        raise ModelError(f"{CONFIGURATION} has over {_MOST_JSON_VALUES} values, which is the limit")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{CONFIGURATION} is not valid JSON: {error}") from None


def _read_weights(
    stream: Stream, header: Header | None, parameters: Mapping[str, Parameter]
) -> dict[str, Array]:
    needed = sum(math.prod(parameter.shape) for parameter in parameters.values())
    stored = header.count if header else 0
    if stored != needed:
        raise ModelError(
            f"{COEFFICIENTS} holds {stored} parameters, but the layers in {CONFIGURATION} "
            f"need {needed}"
        )
    if header is None:
        return {}
    if math.prod(header.shape) != stored or max(header.shape, default=1) != stored:
        stream.refuse_damaged(f"expected a vector of {stored} values, found {list(header.shape)}")
    weights = {}
    with WeightStore(4 * stored) as store:
        for name, parameter in parameters.items():
            values = read_float32(stream, header.dtype, parameter.shape, parameter.order)
            if parameter.used:
                weights[name] = store.keep(values)
    # The zip's checksum is verified only when an entry is read to its end.
    while stream.remaining:
        stream.read_bytes(min(stream.remaining, 1 << 20))
    return weights
