"""The body that a load test sends: synthesized from the model's metadata, or read from files."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ndserve.cli.load.target import Payload
from ndserve.core.card import FREE, Shape, TensorSpec
from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.signatures import ND4J_START, NPY_MAGIC, ZIP_MAGIC, picture_format
from ndserve.core.source import Array
from ndserve.wire.codecs import JSON, MSGPACK, Codec
from ndserve.wire.ndarray import MOST_AXES, NAMES
from ndserve.wire.synthetic import check_examples, made_up_inputs, predict_body

_MOST_VALUES = 1 << 28
_MSGPACK_START = re.compile(rb"[\x80-\x9f\xdc-\xdf]")


def synthesize(
    specs: Sequence[TensorSpec], shapes: Sequence[tuple[str, Shape]] = (), codec: Codec = MSGPACK
) -> Payload:
    """A shape with an empty name is for the only input."""
    given = _name_shapes(specs, shapes)
    rows = next((shape[0] for shape in given.values()), None)
    chosen = [
        replace(spec, example_shape=given.get(spec.name) or _choose_shape(spec, rows))
        for spec in specs
        if spec.name in given or not spec.optional
    ]
    check_examples(chosen, "pass --shape or --input")
    return _encode(made_up_inputs(chosen), codec)


def read_files(specs: Sequence[TensorSpec], arguments: Sequence[str], codec: Codec) -> Payload:
    """A lone file that predict takes is sent as it is."""
    if len(arguments) == 1 and (path := Path(arguments[0])).exists():
        data = path.read_bytes()
        if not data:
            raise InputError(f"{path} is empty")
        if content_type := _content_type(data):
            return Payload(data, content_type, f"the file {quoted(path.name)}")
    # The import is late because it brings in the DL4J reader, which takes a while.
    from ndserve.formats.array_files import read_named

    return _encode(read_named(arguments, [spec.name for spec in specs], "input"), codec)


def _content_type(data: bytes) -> str | None:
    if picture := picture_format(data):
        return f"image/{picture.lower().replace(' ', '')}"
    if data.startswith(NPY_MAGIC):
        return "application/x-npy"
    # predict takes neither a .npz nor what Nd4j.write saves as it is.
    if data.startswith(ZIP_MAGIC) or ND4J_START.match(data):
        return None
    return (MSGPACK if _MSGPACK_START.match(data) else JSON).media_type


def _name_shapes(
    specs: Sequence[TensorSpec], shapes: Sequence[tuple[str, Shape]]
) -> dict[str, Shape]:
    names, required = [x.name for x in specs], [x.name for x in specs if not x.optional]
    given: dict[str, Shape] = {}
    for name, shape in shapes:
        if not name and len(required) != 1:
            raise InputError(f"the inputs are {listed(required)}, so write --shape NAME=SIZES")
        name = name or required[0]
        if name not in names:
            raise InputError(f"--shape: {unknown('input', name, names)}")
        if name in given:
            raise InputError(f"--shape is given twice for {quoted(name)}")
        given[name] = _check_size(shape)
    return given


def _choose_shape(spec: TensorSpec, rows: int | None) -> Shape | None:
    """The example shape gets as many rows as the inputs whose shapes were given."""
    shape = spec.example_shape
    if shape is None:
        return None if FREE in spec.shape else spec.shape
    return _check_size((rows, *shape[1:]) if rows and spec.shape[:1] == (FREE,) else shape)


def _check_size(shape: Shape) -> Shape:
    if len(shape) > MOST_AXES or math.prod(shape) > _MOST_VALUES:
        raise InputError(
            f"the shape {quoted(list(shape))} is too large; expected up to {MOST_AXES} axes and "
            f"{_MOST_VALUES:,} values"
        )
    return shape


def _encode(arrays: Mapping[str, Array], codec: Codec) -> Payload:
    native = {name: x.astype(x.dtype.newbyteorder("="), copy=False) for name, x in arrays.items()}
    for name, array in native.items():
        if array.dtype not in NAMES:
            raise InputError(f"the input {quoted(name)} has dtype {array.dtype}; expected numbers")
    shapes = ", ".join(f"{quoted(name)} {x.dtype} {list(x.shape)}" for name, x in native.items())
    return Payload(predict_body(native, codec), codec.media_type, shapes)
