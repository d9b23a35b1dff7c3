"""Reads what DL4J's NormalizerSerializer writes."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ndserve.core.errors import ModelError, quoted
from ndserve.core.scaling import Scaling, Scalings, WrongNormalizer
from ndserve.core.signatures import JAVA_MAGIC, NORMALIZER_MAGIC, refuse_pointer
from ndserve.core.source import Array
from ndserve.formats.dl4j.arrays import Stream, read_array

_STANDARDIZE, _MIN_MAX = 1, 2
_VGG16_MEANS = (103.939, 116.779, 123.68)

_T = TypeVar("_T")
_Strategy = tuple[int, tuple[float, ...]]


@dataclass(frozen=True)
class _ByIndex:
    inputs: dict[int, Scaling]
    outputs: dict[int, Scaling]
    # A single normalizer was fitted on a DataSet, which has one input, and not on a MultiDataSet.
    single: bool = False


def read_normalizer(
    data: bytes, name: str, inputs: Sequence[str], outputs: Sequence[str]
) -> Scalings:
    """The scalings of a network with these inputs and outputs."""
    stream = Stream(io.BytesIO(data), len(data), name)
    if data.startswith(JAVA_MAGIC):
        raise ModelError(f"{name} is a serialised Java object, which ndserve never opens")
    refuse_pointer(data, name)
    if not data.startswith(NORMALIZER_MAGIC):
        stream.refuse_damaged(
            f"it starts with the bytes {data[:4].hex(' ')}, not a NORMALIZER header"
        )
    stream.read_bytes(len(NORMALIZER_MAGIC))
    version, kind = stream.read_number(">i"), stream.read_text()
    if version != 1:
        stream.refuse_damaged(f"its format version is {version}; expected 1")
    if kind == "CUSTOM":
        raise ModelError(f"{name} needs the custom Java class {quoted(stream.read_text())}")
    if kind not in READERS:
        stream.refuse_damaged(f"{quoted(kind)} is not a type of normalizer")
    found = READERS[kind](stream)
    if found.single and (len(inputs) > 1 or (found.outputs and len(outputs) > 1)):
        raise WrongNormalizer("it scales one input and one output, but the network has several")
    return Scalings(_rekey(found.inputs, inputs, "input"), _rekey(found.outputs, outputs, "output"))


def _rekey(scalings: dict[int, Scaling], names: Sequence[str], kind: str) -> dict[str, Scaling]:
    """From a tensor's index to its name."""
    for index in scalings:
        if not 0 <= index < len(names):
            raise WrongNormalizer(f"it scales {kind} {index}, but the network has {len(names)}")
    return {names[index]: scaling for index, scaling in scalings.items()}


def _make_scaling(kind: int, target: tuple[float, ...], statistics: tuple[Array, Array]) -> Scaling:
    if kind == _STANDARDIZE:
        scaling = Scaling.standardize(*statistics)
    else:
        scaling = Scaling.min_max(*statistics, *target)
    return replace(scaling, dtype="float64") if statistics[0].dtype == "float64" else scaling


def _read_statistics(stream: Stream) -> tuple[Array, Array]:
    return read_array(stream), read_array(stream)


def _read_range(stream: Stream, kind: int) -> tuple[float, ...]:
    return (stream.read_number(">d"), stream.read_number(">d")) if kind == _MIN_MAX else ()


def _read_fitted(stream: Stream, kind: int, *, single: bool) -> _ByIndex:
    has_labels = stream.read_number("?")
    inputs, outputs = (1, 1) if single else (stream.read_number(">i"), stream.read_number(">i"))
    target = _read_range(stream, kind)

    def read_side(count: int) -> dict[int, Scaling]:
        return {i: _make_scaling(kind, target, _read_statistics(stream)) for i in range(count)}

    return _ByIndex(read_side(inputs), read_side(outputs if has_labels else 0), single)


def _read_image(stream: Stream) -> _ByIndex:
    low, high, brightest = (stream.read_number(">d") for _ in range(3))
    return _ByIndex({0: Scaling.min_max(0, brightest, low, high)}, {}, single=True)


def _read_hybrid(stream: Stream) -> _ByIndex:
    def read_indexed(read: Callable[[], _T]) -> dict[int, _T]:
        return {stream.read_number(">i"): read() for _ in range(stream.read_number(">i"))}

    def read_strategy() -> _Strategy:
        kind = stream.read_number(">i")
        if kind not in (0, _STANDARDIZE, _MIN_MAX):
            stream.refuse_damaged(f"{kind} is not a scaling strategy")
        return kind, _read_range(stream, kind)

    def read_pair() -> tuple[Array, Array]:
        stream.read_number(">i")
        return _read_statistics(stream)

    fitted = [read_indexed(read_pair) for _ in range(2)]
    defaults = [read_strategy() for _ in range(2)]
    overrides = [read_indexed(read_strategy) for _ in range(2)]
    inputs, outputs = (
        {
            i: _make_scaling(*chosen, pair)
            for i, pair in side.items()
            if (chosen := own.get(i, default))[0]
        }
        for side, default, own in zip(fitted, defaults, overrides, strict=True)
    )
    return _ByIndex(inputs, outputs)


READERS: dict[str, Callable[[Stream], _ByIndex]] = {
    "STANDARDIZE": lambda stream: _read_fitted(stream, _STANDARDIZE, single=True),
    "MIN_MAX": lambda stream: _read_fitted(stream, _MIN_MAX, single=True),
    "MULTI_STANDARDIZE": lambda stream: _read_fitted(stream, _STANDARDIZE, single=False),
    "MULTI_MIN_MAX": lambda stream: _read_fitted(stream, _MIN_MAX, single=False),
    "MULTI_HYBRID": _read_hybrid,
    "IMAGE_MIN_MAX": _read_image,
    "IMAGE_VGG16": lambda _: _ByIndex({0: Scaling.standardize(_VGG16_MEANS, 1)}, {}, single=True),
}
