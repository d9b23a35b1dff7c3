"""`ndserve export`."""

from argparse import Namespace

from ndserve.batches.destination import refuse_overwriting
from ndserve.cli.options import open_as_asked
from ndserve.errors import NdserveError


def main(options: Namespace) -> int:
    _, files, blueprint = open_as_asked(options)
    assert files.model is not None
    output = options.output.resolve()
    refuse_overwriting(options.output, [files.model, *files.companions])
    if output.stem == files.model.stem == "model" and output.parent == files.model.parent.resolve():
        raise NdserveError(f"{options.output} would be a second model in its source's folder")
    blueprint.export(output)
    print(f"wrote {options.output} ({options.output.stat().st_size:,} bytes)")
    return 0
