"""`ndserve explain`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ndserve.cli.destination import (
    is_npz_of_results,
    refuse_other_kinds,
    refuse_overwriting,
    starts_like,
)
from ndserve.cli.options import open_as_asked, printable, warn
from ndserve.core.atomic import replacing
from ndserve.core.errors import InputError
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import Explanation
from ndserve.core.signatures import holds_picture
from ndserve.formats.array_files import RESULTS_MARK, read_named, write_arrays
from ndserve.loading.models import start
from ndserve.processing.pictures.preparation import Frame
from ndserve.runtime.engine import Engine
from ndserve.tasks.explain.explainer import Explainer
from ndserve.tasks.explain.heat_maps import painter
from ndserve.tasks.inputs import with_batch_axis

_ROWS_SHOWN = 20
_PROMISED_ERROR = 0.02
_HEAT_MAP = rb"\x89PNG.{0,64}tEXtSoftware\0ndserve"


def main(options: Namespace) -> int:
    kind = options.output.suffix.lower()
    if kind not in (".png", ".npz"):
        raise InputError(f"got -o {options.output}; expected a .png, or a .npz for the arrays")
    name, files, blueprint = open_as_asked(options)
    read = [*options.inputs, options.baseline, *blueprint.sources, *files.companions]
    refuse_overwriting(options.output, read)
    if kind == ".png":
        refuse_other_kinds(options.output, "a heat map", starts_like(_HEAT_MAP))
    else:
        refuse_other_kinds(options.output, "a .npz of results", partial(is_npz_of_results, ()))
    engine = start(blueprint, name, files.version, "auto")

    inputs, pictures, frames = _read(options.inputs, engine)
    asked = {key: getattr(options, key) for key in ExplainOptions.__dataclass_fields__}
    question = ExplainOptions(
        **asked | {"output": options.of, "baseline": _baseline(options, engine)}
    )
    explainer = Explainer(engine, inputs, question, frames)
    paint = (
        painter(engine.card, inputs, pictures, frames, engine.limits) if kind == ".png" else None
    )
    found = explainer.finish()
    with replacing(options.output) as file:
        if paint:
            file.write(paint(found))
        else:
            shares = {f"shares/{key}": x for key, x in found.shares.items()}
            write_arrays(file, found | shares, RESULTS_MARK)
    print("\n".join(_described(found)))
    errors = [check["error"] for check in found.completeness or ()]
    if missed := sum(error is None or not error <= _PROMISED_ERROR for error in errors):
        warn(
            f"{missed} sum(s) miss the change by over 2%; raise --steps, or try another --baseline"
        )
    print(f"wrote {options.output}")
    return 0


def _read(arguments: list[str], engine: Engine) -> tuple[Any, list[bytes], list[Frame]]:
    if tables := [x for x in arguments if Path(x).suffix.lower() in (".csv", ".tsv")]:
        raise InputError(f"{tables[0]} is a table; explain takes a picture, a .npy or a .npz")
    if not any(holds_picture(Path(argument)) for argument in arguments):
        signature = engine.card.signature
        arrays = read_named(arguments, [spec.name for spec in signature.inputs], "input")
        return with_batch_axis(arrays, signature, stateful=False), [], []
    if len(arguments) > 1:
        raise InputError(f"got {len(arguments)} files; a picture must come alone")
    picture = Path(arguments[0]).read_bytes()
    array, frame = engine.picture(picture)
    return array, [picture], [frame]


def _baseline(options: Namespace, engine: Engine) -> Any:
    if options.baseline is None:
        return None
    with suppress(ValueError):
        return float(options.baseline)
    if holds_picture(path := Path(options.baseline)):
        return engine.picture(path.read_bytes())[0]
    names = [spec.name for spec in engine.card.signature.required_inputs]
    return read_named([options.baseline], names, "input")


def _described(found: Explanation) -> Iterator[str]:
    yield found.method + (f" at {printable(found.layer)}" if found.layer else "")
    for target in found.targets[:_ROWS_SHOWN]:
        words = [f"{printable(target['output'])}{target['index']} = {target['value']:.6g}"]
        if "label" in target:
            words.append(printable(target["label"]))
        if "box" in target:
            words.append(f"box:{target['rank']} at {[round(x) for x in target['box']]}")
        yield "  " + ", ".join(words)
    if len(found.targets) > _ROWS_SHOWN:
        yield f"  and {len(found.targets) - _ROWS_SHOWN} more rows"
    for check in (found.completeness or [])[:_ROWS_SHOWN]:
        yield "  sum {sum:.6g} for a change of {change:.6g}, in {steps} steps".format(**check)
