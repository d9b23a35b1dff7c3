"""Multipart forms: several pictures, a .npy for each input, or both."""

import io
import math
from collections.abc import Container

from python_multipart import create_form_parser
from python_multipart.multipart import Field, File

from ndserve.core.errors import InputError, TooLarge, quoted
from ndserve.core.limits import MOST_FILES, Limits
from ndserve.core.signatures import NPY_MAGIC
from ndserve.core.source import Sent
from ndserve.wire.codecs import Arguments
from ndserve.wire.ndarray import from_npy


def decode_form(
    body: bytes, content_type: bytes, inputs: Container[str], limits: Limits
) -> Arguments:
    """A lone .npy is the only input's, unless its field names one of `inputs`."""
    files = _split_files(body, content_type, min(MOST_FILES, limits.max_rows))
    if not any(data.startswith(NPY_MAGIC) for _, data in files):
        return Arguments([data for _, data in files])
    named: dict[str, Sent] = {}
    for name, data in files:
        if not data.startswith(NPY_MAGIC) and isinstance(same := named.setdefault(name, []), list):
            same.append(data)
        elif name in named:
            raise InputError(f"the form has two files for {quoted(name)}; expected one .npy")
        else:
            named[name] = from_npy(f"the file for {quoted(name)}", data)
    return Arguments(named if len(named) > 1 or name in inputs else named[name])


def _split_files(body: bytes, content_type: bytes, most: int) -> list[tuple[str, bytes]]:
    files: list[tuple[str, bytes]] = []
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
        files.append((_get_name(file), file.file_object.getvalue()))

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
