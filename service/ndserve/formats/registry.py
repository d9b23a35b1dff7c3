"""The formats of model files. A new one needs a module that reads it, and an entry in `FORMATS`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ndserve.core.errors import ModelError, quoted
from ndserve.core.signatures import ONNX_START, ZIP_MAGIC, read_head, refuse_pointer
from ndserve.formats.dl4j.zips import is_dl4j_zip
from ndserve.formats.model_files import Kind, Stamp, classify_file, read_stamp
from ndserve.formats.samediff import is_samediff, is_samediff_model


@dataclass(frozen=True)
class Format:
    """A format of model files.

    Attributes:
        name: What messages call such a file.
        suffix: Its usual suffix, or None for a format that is only refused. A file with this
            suffix and no known content counts as a damaged model.
        recognise: Tells by a file's path and first bytes whether it is a model of this format.
        reader: The `module:function` that takes the path, the `ModelFiles`, the settings' table
            and the limits, and returns a `Blueprint`. It is imported on first use, so that a
            model does not wait for the other formats' code.
        claim: Tells which files go to the reader, if these are not the ones that are recognised.
            A reader can say best what is wrong with a near miss.
        owns_companions: Whether the files beside such a model are its own, and not those of a
            model of another format in the same folder.
    """

    name: str
    suffix: str | None
    recognise: Callable[[Path, bytes], object]
    reader: str
    claim: Callable[[Path, bytes], bool] | None = None
    owns_companions: bool = False


# The first format that claims a file reads it.
FORMATS = (
    Format(
        "a SameDiff model",
        suffix=None,
        recognise=is_samediff_model,
        reader="ndserve.formats.samediff:refuse_samediff",
        claim=is_samediff,
    ),
    Format(
        "a DL4J zip",
        suffix=".zip",
        recognise=is_dl4j_zip,
        reader="ndserve.formats.dl4j.archive:read_zip",
        claim=lambda _, head: head.startswith(ZIP_MAGIC),
        # An export beside its zip has its own settings and normalizer inside.
        owns_companions=True,
    ),
    ONNX := Format(
        "an ONNX file",
        suffix=".onnx",
        recognise=lambda _, head: ONNX_START.match(head),
        reader="ndserve.formats.onnx.reader:read_onnx_file",
    ),
)
SERVED = {format.suffix: format for format in FORMATS if format.suffix}
SERVED_NAMES = " or ".join(format.name for format in SERVED.values())

# Other libraries' files are told by name, since a pickle or a zip may hold anything.
_NEED_EXPORT = {
    "a PyTorch checkpoint": r".*\.(pt|pt2|pth)|pytorch_model.*\.bin",
    "a training checkpoint": r".*\.ckpt",
    "a Keras model": r".*\.(keras|h5|hdf5)",
    "weights without a graph": r".*\.safetensors",
    "a Python pickle": r".*\.(joblib|pkl|pickle)",
}


def identify(path: Path) -> Format | Kind:
    """The format of a model's file, or the kind of any other file."""
    return _identify(path, read_stamp(path))


@lru_cache(4096)
def _identify(path: Path, stamp: Stamp) -> Format | Kind:
    kind, head = classify_file(path)
    if kind != "other":
        return kind
    # A format that is served goes before one that is refused.
    for format in sorted(FORMATS, key=lambda format: format.suffix is None):
        if format.recognise(path, head):
            return format
    # A zip that no format recognises is someone's data, whatever its suffix.
    return kind if head.startswith(ZIP_MAGIC) else SERVED.get(path.suffix.lower(), kind)


def choose_format(path: Path) -> Format:
    """The format whose reader is to read a model's file."""
    kind, head = identify(path), read_head(path)
    refuse_pointer(head, path.name)
    for name, pattern in _NEED_EXPORT.items():
        if kind == "other" and re.fullmatch(pattern, path.name.lower()):
            raise ModelError(
                f"{path.name} looks like {name}, which ndserve does not read. Export the model to "
                "ONNX with the library that saved it, and use the ONNX file"
            )
    for format in FORMATS:
        if format.claim(path, head) if format.claim else format is kind:
            return format
    found = "is a normalizer" if kind == "normalizer" else f"starts with {quoted(head[:16])}"
    raise ModelError(f"{path.name} is not {SERVED_NAMES}: it {found if head else 'is empty'}")
