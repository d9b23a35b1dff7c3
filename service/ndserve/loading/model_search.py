"""Tells model files from others, and finds them and their external data."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ndserve.core.errors import ModelError
from ndserve.formats.model_files import LIBRARY_FILES, Kind, Stamp, read_stamp
from ndserve.formats.onnx.external import find_external_files, find_locations
from ndserve.formats.registry import ONNX, SERVED, Format, identify

# Bare weights may start with any bytes, and a Git LFS pointer to them looks like one to a model.
_NO_MODEL = re.compile(r".*\.onnx[._]data(_\d+)?|((pytorch|openvino)_model.*|training_args)\.bin")


def is_visible(name: str) -> bool:
    # Every ext4 volume has a lost+found at its root, which only root can read.
    return name[0] != "." and name != "lost+found"


def identify_file(path: Path) -> Format | Kind:
    is_known = path.name in LIBRARY_FILES or _NO_MODEL.fullmatch(path.name)
    return "other" if is_known else identify(path)


def find_model_files(folder: Path, depth: int = 2) -> Iterator[Path]:
    """Those in a folder and `depth` levels below. It may hold data, so few files are opened."""
    try:
        with os.scandir(folder) as found:
            entries = sorted((item.name, item.is_dir()) for item in found if is_visible(item.name))
    except OSError:
        return
    for name, is_folder in entries:
        if is_folder:
            yield from find_model_files(folder / name, depth - 1) if depth else ()
        elif name.lower().endswith((*SERVED, ".bin")) or name.startswith("model."):
            path = folder / name
            # Opening a pipe would block.
            if os.path.isfile(path) and identify_file(path) in SERVED.values():
                yield path


def list_external_data(model: Path) -> tuple[str, ...]:
    """The names of the files that hold an ONNX file's external data."""
    return _find_locations(model, read_stamp(model))


def list_weight_files(model: Path) -> list[Path]:
    """The model's file, and the files of any external data."""
    return [model, *find_external_files(list_external_data(model), model).values()]


@lru_cache(4096)
def _find_locations(model: Path, stamp: Stamp) -> tuple[str, ...]:
    try:
        return find_locations(model) if identify(model) is ONNX else ()
    except (OSError, ModelError):
        return ()
