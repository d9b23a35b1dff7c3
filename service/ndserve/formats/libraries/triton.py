"""Reads the labels that a Triton folder's config.pbtxt names."""

import re
from collections.abc import Mapping
from pathlib import Path

from ndserve.core.card import Signature, Sourced
from ndserve.core.errors import ModelError, listed, quoted
from ndserve.core.settings import read_text
from ndserve.formats.library_settings import LibrarySettings

_SOURCE = "`label_filename` in config.pbtxt"
# Comments and other strings are matched too, so that the key is not found inside one.
_TOKEN = re.compile(
    r"""#.*|\blabel_filename\s*+:\s*+["']([^"'\n]*+)["']|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?"""
)


def read_config(files: Mapping[str, Path], signature: Signature, found: LibrarySettings) -> None:
    config = files["config.pbtxt"]
    names = list(dict.fromkeys(filter(None, _TOKEN.findall(read_text(config)))))
    found.ignored.append("config.pbtxt" + ", apart from its label_filename" * bool(names))
    if not names:
        return
    if len(names) > 1:
        found.ignored.append(f"{_SOURCE}, since it names {listed(names)} and a model has one list")
        return
    path = config.parent / names[0]
    if Path(names[0]).name != names[0] or not path.is_file():
        raise ModelError(f"{_SOURCE} is {quoted(names[0])}, which is not a file beside it")
    # Triton counts every line, so a blank one is a class with no name.
    labels = [line.strip() for line in read_text(path).rstrip().split("\n")]
    # It also allows a list of any length, such as one for an output of class numbers.
    if not any(len(labels) in spec.shape[-1:] + spec.shape[1:2] for spec in signature.outputs):
        found.ignored.append(f"{_SOURCE}, since no output has its {len(labels)} classes")
    elif found.labels is None:
        names_or_numbers = tuple(label or str(number) for number, label in enumerate(labels))
        found.labels = Sourced(names_or_numbers, f"{path.name}, by {_SOURCE}")
