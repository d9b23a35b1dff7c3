"""Reads the zip that DL4J's ModelSerializer writes."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ndserve.card import Shape
from ndserve.dl4j import releases
from ndserve.dl4j.arrays import Header, Stream, read_float32, read_header
from ndserve.dl4j.networks import NetworkReader
from ndserve.errors import ModelError, listed, quoted
from ndserve.graph.builder import Parameter
from ndserve.graph.shapes import resolve_inputs
from ndserve.graph.topology import Topology, trace
from ndserve.limits import Limits
from ndserve.release import Release
from ndserve.source import Array

CONFIGURATION, COEFFICIENTS, NORMALIZER = "configuration.json", "coefficients.bin", "normalizer.bin"

_EXPECTED = (
    CONFIGURATION,
    COEFFICIENTS,
    NORMALIZER,
    "noParams.marker",
    "updaterState.bin",
    "updater.bin",
)
_LARGEST_CONFIGURATION = 64 << 20
_LARGEST_NORMALIZER = 256 << 20
_DTYPE_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
# The JSON is in the saving JVM's charset. Bytes that are not UTF-8 are read as Latin-1.
_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


@dataclass(frozen=True)
class SavedNetwork:
    topology: Topology
    weights: dict[str, Array]
    weights_dtype: str | None
    # Still as bytes, because a damaged one must not matter under `normalize = false`.
    normalizer: bytes | None
    ignored: tuple[str, ...]


def read_zip(
    path: Path,
    input_shapes: Mapping[str, Shape],
    release: Release | None = None,
    conv1d_layout: Release | None = None,
    *,
    limits: Limits,
) -> SavedNetwork:
    with _opened(path) as archive:
        names = archive.namelist()
        for required in (CONFIGURATION, COEFFICIENTS):
            if required not in names:
                raise ModelError(
                    f"{path.name} is not a DL4J model: it has no {required}, only {listed(names)}"
                )
        raw = _entry(archive, CONFIGURATION, _LARGEST_CONFIGURATION)
        text = raw.decode("utf-8-sig", "surrogateescape").translate(_LATIN_1)
        entry = archive.getinfo(COEFFICIENTS)
        if entry.file_size > limits.max_entry_bytes:
            found_size = f"{COEFFICIENTS} unpacks to {entry.file_size} bytes"
            raise ModelError(str(limits.exceeded("max_entry_bytes", found_size)))
        with archive.open(entry) as file:
            stream = Stream(file, entry.file_size, COEFFICIENTS)
            header = read_header(stream) if entry.file_size else None
            found = releases.detect(text, header, entry.date_time, conv1d_layout)
            reader = NetworkReader(releases.SavedBy(release) if release else found, conv1d_layout)
            topology = resolve_inputs(reader.read(_parsed(text)), input_shapes)
            weights = _weights(stream, header, trace(topology).builder.parameters)
        return SavedNetwork(
            topology,
            weights,
            _DTYPE_NAMES.get(header.dtype, header.dtype.lower()) if header else None,
            _entry(archive, NORMALIZER, _LARGEST_NORMALIZER) if NORMALIZER in names else None,
            (*(f"the zip entry {quoted(n)}" for n in names if n not in _EXPECTED), *reader.ignored),
        )


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(entry.flag_bits & 1 for entry in archive.infolist()):
                raise ModelError(f"{path.name} is encrypted")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        problem = (
            "its index is missing" if "not a zip" in str(error) else str(error) or "it ends early"
        )
        raise ModelError(f"{path.name} is a damaged or truncated zip: {problem}") from None


def _entry(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    size = archive.getinfo(name).file_size
    if size > limit:
        raise ModelError(f"{name} unpacks to {size} bytes; the limit is {limit}")
    with archive.open(name) as file:
        return file.read(size + 1)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{CONFIGURATION} is not valid JSON: {error}") from None


def _weights(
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
        raise stream.damaged(f"expected a vector of {stored} values, found {list(header.shape)}")
    weights = {}
    for name, parameter in parameters.items():
        values = read_float32(stream, header.dtype, parameter.shape, parameter.order)
        if parameter.used:
            weights[name] = values
    # The zip's checksum is verified only when an entry is read to its end.
    while stream.remaining:
        stream.bytes(min(stream.remaining, 1 << 20))
    return weights
