"""`ndserve export`."""

from argparse import Namespace
from pathlib import Path

from ndserve.cli.destination import refuse_other_kinds, refuse_overwriting
from ndserve.cli.export.usage import describe_use
from ndserve.cli.flags import READING_FLAGS
from ndserve.cli.options import open_as_asked
from ndserve.core.errors import NdserveError
from ndserve.formats.onnx.exports import read_record
from ndserve.formats.onnx.outline import read_onnx


def main(options: Namespace) -> int:
    _check_flags(options)
    name, files, blueprint = open_as_asked(options)
    assert files.model is not None
    if blueprint.card.precision == "int8":
        raise NdserveError(
            f"{options.model} is an int8 export, which no longer holds the float32 weights; "
            "export its source instead"
        )
    output = options.output.resolve()
    read = [*blueprint.sources, *files.companions, *(options.inputs or ())]
    refuse_overwriting(options.output, read)
    if output.stem == files.model.stem == "model" and output.parent == files.model.parent.resolve():
        raise NdserveError(f"{options.output} would be a second model in its source's folder")
    refuse_other_kinds(options.output, "an ndserve export", _is_export)
    if options.precision == "int8":
        from ndserve.cli.export.int8 import export_int8

        export_int8(options, name, blueprint)
    else:
        blueprint.export(output, masks=options.masks, state=options.state)
    print(f"wrote {options.output} ({options.output.stat().st_size:,} bytes)")
    print("\n".join(describe_use(blueprint, options)))
    return 0


def _check_flags(options: Namespace) -> None:
    for flag in "masks", "state":
        if options.precision == "int8" and getattr(options, flag):
            raise NdserveError(f"--{flag} is for float32, since an int8 export takes no {flag}")
    if options.precision != "int8" and options.inputs:
        raise NdserveError("--calibrate is for --precision int8")
    given = [flag for flag in READING_FLAGS if getattr(options, flag) is not None]
    if given and not options.inputs:
        raise NdserveError(f"--{given[0].replace('_', '-')} is for the data of --calibrate")


def _is_export(path: Path) -> bool:
    try:
        return read_record(read_onnx(path)) is not None
    except NdserveError:
        return False
