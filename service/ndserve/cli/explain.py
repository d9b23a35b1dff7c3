"""`ndserve explain`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ndserve.cli import destination
from ndserve.cli.options import escape, open_as_asked, warn
from ndserve.cli.run.sources import open_tables
from ndserve.core.atomic import open_atomic
from ndserve.core.errors import InputError
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import Explanation
from ndserve.formats.array_files import RESULTS_MARK, write_arrays
from ndserve.loading.models import start
from ndserve.loading.samples import read_input_files
from ndserve.runtime.engine import Engine
from ndserve.tasks.explain.task import Explain
from ndserve.tasks.files import Files
from ndserve.tasks.inputs import Inputs, add_batch_axis
from ndserve.tasks.sent import read_inputs
from ndserve.tasks.tables import Table
from ndserve.tasks.texts import Texts

_ROWS_SHOWN = 20
_PROMISED_ERROR = 0.02
_HEAT_MAP = rb"\x89PNG.{0,64}tEXtSoftware\0ndserve"
# Each kind of output has a name for messages, and a test that recognises an earlier one.
_KINDS = {
    ".png": ("a heat map", partial(destination.matches_start, _HEAT_MAP)),
    ".npz": ("a .npz of results", partial(destination.is_npz_of_results, ())),
}


def main(options: Namespace) -> int:
    kind = options.output.suffix.lower()
    if kind not in _KINDS:
        raise InputError(f"got -o {options.output}; expected a .png, or a .npz for the arrays")
    name, files, blueprint = open_as_asked(options)
    read = [*options.inputs, options.baseline, *blueprint.sources, *files.companions]
    destination.refuse_overwriting(options.output, read)
    destination.refuse_other_kinds(options.output, *_KINDS[kind])
    engine = start(blueprint, name, files.version, "auto")

    inputs = _read_batch(options, engine)
    asked = {key: getattr(options, key) for key in ExplainOptions.__dataclass_fields__}
    asked |= {"output": options.of, "baseline": _read_baseline(options.baseline, engine)}
    task = Explain(engine, ExplainOptions(**asked), will_draw=kind == ".png")
    found = task.run(inputs)
    with open_atomic(options.output) as file:
        if task.will_draw:
            file.write(task.draw(found))
        else:
            shares = {f"shares/{key}": x for key, x in found.shares.items()}
            write_arrays(file, found | shares, RESULTS_MARK)
    print("\n".join(_describe(found)))
    errors = [check["error"] for check in found.completeness or ()]
    if missed := sum(error is None or not error <= _PROMISED_ERROR for error in errors):
        advice = "raise --steps, or try another --baseline"
        warn(f"{missed} sum(s) miss the change by over 2%; {advice}")
    print(f"wrote {options.output}")
    return 0


def _read_batch(options: Namespace, engine: Engine) -> Inputs:
    """A lone sample gets its batch axis here, so that the .npz always has one."""
    if not engine.card.text and (source := open_tables(options, engine)):
        batch, *others = source.read_batches(None)
        if others:
            raise InputError(f"got {len(others) + 1} sequences; explain takes one file at a time")
        if batch.table and batch.table.filtered:
            raise batch.table.refuse_filtered()
        assert isinstance(batch.inputs, Inputs)
        return batch.inputs
    sent = _read_arrays(options.inputs, engine)
    return replace(sent, arrays=add_batch_axis(sent.arrays, engine.card.signature, stateful=False))


def _read_arrays(arguments: list[str], engine: Engine) -> Inputs:
    sent = read_inputs(engine, read_input_files(engine.card, arguments))
    if isinstance(sent, Texts):
        raise InputError("tokens have no gradient, so a text cannot be explained")
    if isinstance(sent, Table):
        return sent.read()
    return sent.read(0) if isinstance(sent, Files) else sent


def _read_baseline(argument: str | None, engine: Engine) -> Any:
    if argument is None:
        return None
    with suppress(ValueError):
        return float(argument)
    return _read_arrays([argument], engine).arrays


def _describe(found: Explanation) -> Iterator[str]:
    yield found.method + (f" at {escape(found.layer)}" if found.layer else "")
    for target in found.targets[:_ROWS_SHOWN]:
        words = [f"{escape(target['output'])}{target['index']} = {target['value']:.6g}"]
        if "label" in target:
            words.append(escape(target["label"]))
        if "box" in target:
            words.append(f"box:{target['rank']} at {[round(x) for x in target['box']]}")
        yield "  " + ", ".join(words)
    if len(found.targets) > _ROWS_SHOWN:
        yield f"  and {len(found.targets) - _ROWS_SHOWN} more rows"
    for check in (found.completeness or [])[:_ROWS_SHOWN]:
        yield "  sum {sum:.6g} for a change of {change:.6g}, in {steps} steps".format(**check)
