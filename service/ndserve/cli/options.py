"""What every command that opens a model does with --plugin and --set."""

import sys
from argparse import Namespace

from tqdm import tqdm

from ndserve.core.settings import Table, parse_overrides
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.model_files import ModelFiles
from ndserve.loading.models import open_model
from ndserve.loading.plugins import import_plugins


def read_overrides(options: Namespace) -> Table:
    """What overrides model.toml."""
    device = getattr(options, "device", None)
    return parse_overrides(options.set) | ({"device": device} if device else {})


def open_as_asked(options: Namespace) -> tuple[str, ModelFiles, Blueprint]:
    """A file that was passed over may be the one that holds the scaling, so each is named."""
    import_plugins(options.plugin)
    name, files, blueprint = open_model(options.model, read_overrides(options))
    for note in files.ignored:
        warn(f"ignoring {note}")
    return name, files, blueprint


def warn(message: str) -> None:
    tqdm.write(f"ndserve: {printable(message)}", sys.stderr)


def printable(text: str) -> str:
    """A name from a file, which must not be able to drive the terminal."""
    return text if text.isprintable() else repr(text)
