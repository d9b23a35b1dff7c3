"""Multipart forms: several pictures, an array for each input, or both."""

import io
import math
from codecs import BOM_UTF8
from typing import NamedTuple

import numpy as np
from python_multipart import create_form_parser
from python_multipart.multipart import Field, File

from ndserve.core.card import Card
from ndserve.core.errors import InputError, TooLarge, quoted
from ndserve.core.limits import MOST_FILES, Limits
from ndserve.core.signatures import NPY_MAGIC, is_picture
from ndserve.core.source import Array, Sent
from ndserve.wire.codecs import JSON, Arguments, find_codec
from ndserve.wire.ndarray import from_npy
from ndserve.wire.texts import is_csv_type


class _Part(NamedTuple):
    name: str
    content_type: str
    data: bytes


def decode_form(body: bytes, content_type: bytes, card: Card, limits: Limits) -> Arguments:
    """A lone array is the only input's, unless its field names one of the model's."""
    parts = _split_files(body, content_type, min(MOST_FILES, limits.max_rows))
    parts = [part._replace(name=_find_name(part.name, card)) for part in parts]
    if len(parts) == 1 and _is_whole_table(parts[0], card):
        # A server that gets no CSV starts sooner without its reader.
        from ndserve.wire.csv import decode_csv

        return Arguments(decode_csv(parts[0].data, parts[0].content_type, card, limits))
    formats = [_find_format(part, card) for part in parts]
    if not any(formats):
        return Arguments([part.data for part in parts])
    named: dict[str, Sent] = {}
    for part, found in zip(parts, formats, strict=True):
        if not found and isinstance(same := named.setdefault(part.name, []), list):
            same.append(part.data)
        elif part.name in named:
            raise InputError(f"the form has two files for {quoted(part.name)}; expected one array")
        else:
            named[part.name] = _read_array(part, found, card, limits)
    return Arguments(named if len(named) > 1 or part.name in card.inputs else named[part.name])


def _find_name(sent: str, card: Card) -> str:
    """Browsers and curl write a quotation mark in a name as HTML's standard says."""
    return sent if sent in card.inputs else sent.replace("%22", '"')


def _is_whole_table(part: _Part, card: Card) -> bool:
    """A lone CSV is read as a body is, unless its field names one input among several."""
    main = part._replace(name=card.main_spec.name)
    return (part == main or part.name not in card.inputs) and _find_format(main, card) == "csv"


def _find_format(part: _Part, card: Card) -> str | None:
    """Give "npy", "csv" or "json", or None for a picture or a file that a step reads."""
    if part.data.startswith(NPY_MAGIC):
        return "npy"
    processing = card.inputs.get(part.name)
    if not processing or processing.kind == "file" or is_picture(part.data):
        return None
    if is_csv_type(part.content_type):
        return "csv"
    return "json" if find_codec(part.content_type) is JSON else None


def _read_array(part: _Part, found: str | None, card: Card, limits: Limits) -> Array:
    what = f"the file for {quoted(part.name)}"
    if found == "npy":
        return from_npy(what, part.data)
    from ndserve.wire.csv import decode_input_csv

    try:
        if found == "csv":
            return decode_input_csv(part.data, part.content_type, part.name, card, limits)
        array = JSON.decode(part.data.removeprefix(BOM_UTF8), limits).inputs
    except InputError as error:
        error.args = (f"{what}: {error}",)
        raise
    if not isinstance(array, np.ndarray):
        raise InputError(f"{what} holds no array; expected lists of numbers, or an NDArray")
    return array


def _split_files(body: bytes, content_type: bytes, most: int) -> list[_Part]:
    files: list[_Part] = []
    ends: list[None] = []

    def on_field(field: Field) -> None:
        raise InputError(
            f"the form's field {quoted(_get_name(field))} is not a file; "
            "options go in the query, and curl takes a file as -F name=@FILE"
        )

    def on_file(file: File) -> None:
        if len(files) == most:
            raise TooLarge(f"the form has over {most} files, which is the limit")
        assert isinstance(file.file_object, io.BytesIO)
        files.append(_Part(_get_name(file), file.content_type or "", file.file_object.getvalue()))

    try:
        config = {"MAX_MEMORY_FILE_SIZE": math.inf}
        parser = create_form_parser({"Content-Type": content_type}, on_field, on_file, config)
        assert parser.parser is not None
        parser.parser.set_callback("end", lambda: ends.append(None))
        parser.write(body)
    except ValueError as error:
        raise InputError(f"the body is not a valid multipart form: {str(error)[:200]}") from None
    if not (ends and files):
        raise InputError("the multipart form ends early, or has no file")
    return files


def _get_name(part: Field | File) -> str:
    return (part.field_name or b"").decode(errors="replace")
