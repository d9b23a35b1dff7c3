"""Recognises DL4J's SameDiff models, so as to refuse them by name."""

import struct
from pathlib import Path
from typing import NoReturn

from ndserve.core.errors import ModelError
from ndserve.core.signatures import LFS_MAGIC, ZIP_MAGIC
from ndserve.formats.dl4j.zips import list_entries

_SUFFIXES = (".bin", ".fb", ".sdnb", ".sdz")


def is_samediff(path: Path, head: bytes) -> bool:
    if head.startswith(ZIP_MAGIC):
        return any(name.endswith(".sdnb") for name in list_entries(path) or ())
    try:
        # A FlatBuffer has no magic. It opens with the offset of its root table, and that leads
        # back to a list of the table's fields, of which the second and third are never left out.
        [root] = struct.unpack_from("<I", head)
        [back] = struct.unpack_from("<i", head, root)
        size, _, _, variables, nodes = struct.unpack_from("<5H", head, root - back)
    except struct.error:
        return head.startswith(b"SDNB")
    return bool(10 <= size == back <= root - 4 <= 60 and variables and nodes)


def is_samediff_model(path: Path, head: bytes) -> bool:
    """Other data may look like a FlatBuffer, so it needs a model's suffix, as a pointer does."""
    if path.suffix.lower() in _SUFFIXES:
        return head.startswith(LFS_MAGIC) or is_samediff(path, head)
    return head.startswith(ZIP_MAGIC) and is_samediff(path, head)


def refuse_samediff(path: Path, *_: object) -> NoReturn:
    raise ModelError(
        f"{path.name} is a SameDiff model, which ndserve does not read. It serves "
        "DL4J's MultiLayerNetwork and ComputationGraph, and ONNX files; if this graph was "
        "imported from another library, export that library's model to ONNX"
    )
