"""Tells what a file holds by its content, and whether it has changed."""

import os
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Literal

Kind = Literal["dl4j", "onnx", "normalizer", "other"]
Stamp = tuple[int, ...] | None

NORMALIZER = "normalizer.bin"

_DL4J_ENTRIES = ("configuration.json", "coefficients.bin")
# After an ONNX file's first field, its IR version, comes the tag of another field of ModelProto.
_ONNX_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"


def stamp_of(path: Path) -> Stamp:
    """Changes whenever the file does, or a link on the way to it leads elsewhere."""
    try:
        # A network mount may answer `stat` from its cache, but asks the server at each open.
        with path.open("rb", buffering=0) as file:
            found = os.fstat(file.fileno())
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def kind_of(path: Path) -> Kind:
    """By content. A file that cannot be read, or has a model's name, counts as a damaged model."""
    return _kind(path, stamp_of(path))


@lru_cache(4096)
def _kind(path: Path, stamp: Stamp) -> Kind:
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError:
        head = b""
    if b"NORMALIZER" in head[:16] or path.name.lower() == NORMALIZER:
        return "normalizer"
    if head.startswith(b"PK"):
        return "dl4j" if _is_dl4j_zip(path, head) else "other"
    if len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 0x40 and head[2] in _ONNX_TAGS:
        return "onnx"
    by_suffix: dict[str, Kind] = {".zip": "dl4j", ".onnx": "onnx"}
    return by_suffix.get(path.suffix.lower(), "other")


def _is_dl4j_zip(path: Path, head: bytes) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, OSError, NotImplementedError, ValueError):
        return path.suffix.lower() == ".zip" or any(name.encode() in head for name in _DL4J_ENTRIES)
    return path.name == "model.zip" or any(name.endswith(_DL4J_ENTRIES) for name in names)
