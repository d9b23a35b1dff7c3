"""What the commands that open a model share: --plugin, --set, and printing its names."""

import sys
from argparse import Namespace

from tqdm import tqdm

from ndserve.core.settings import Table, parse_overrides
from ndserve.formats.blueprint import Blueprint
from ndserve.formats.model_files import ModelFiles
from ndserve.loading.models import open_model
from ndserve.loading.plugins import import_plugins


def open_with_changes(options: Namespace, changes: Table) -> tuple[str, ModelFiles, Blueprint]:
    """The flags override model.toml, and `changes` override the flags."""
    import_plugins(options.plugin)
    device = {"device": options.device} if getattr(options, "device", None) else {}
    return open_model(options.model, parse_overrides(options.set) | device | changes)


def open_as_asked(options: Namespace) -> tuple[str, ModelFiles, Blueprint]:
    """A file that was passed over may be the one that holds the scaling, so each is named."""
    name, files, blueprint = open_with_changes(options, {})
    for note in files.ignored:
        warn(f"ignoring {note}")
    return name, files, blueprint


def warn(message: str) -> None:
    tqdm.write(f"ndserve: {escape(message)}", sys.stderr)


def escape(text: str) -> str:
    """A name from a file must not be able to drive the terminal."""
    return text if text.isprintable() else repr(text)
