"""`ndserve export`."""

from argparse import Namespace

from ndserve.cli.options import apply_model_options
from ndserve.errors import NdserveError
from ndserve.loading import open_model


def main(options: Namespace) -> int:
    _, files, blueprint = open_model(options.model, apply_model_options(options))
    if files.model and options.output.exists() and options.output.samefile(files.model):
        raise NdserveError(f"{options.output} is the model itself; choose another name")
    blueprint.export(options.output)
    print(f"wrote {options.output} ({options.output.stat().st_size:,} bytes)")
    return 0
