"""What every command that opens a model does with --plugin and --set."""

from argparse import Namespace

from ndserve.loading import import_plugins
from ndserve.settings import Table, parse_overrides


def apply_model_options(options: Namespace) -> Table:
    """Import the plug-ins, and give the settings that override model.toml."""
    import_plugins(options.plugin)
    return parse_overrides(options.set)
