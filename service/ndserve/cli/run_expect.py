"""`ndserve run --expect`: compares the outputs with saved ones."""

from argparse import Namespace
from collections.abc import Mapping, Sequence

from ndserve.array_files import read_named
from ndserve.batches.running import Result, Task
from ndserve.cli.options import printable, settings_of
from ndserve.errors import InputError
from ndserve.loading import load
from ndserve.runtime.engine import Engine
from ndserve.samples import compare
from ndserve.source import Array


def read_expected(options: Namespace, names: Sequence[str]) -> dict[str, Array]:
    if options.atol is not None and not options.expect:
        raise InputError("--atol is for --expect")
    saved = read_named(options.expect or (), names, "output")
    # An earlier run's .npz also holds file names and kept columns.
    expected = {key: x for key, x in saved.items() if key in names or x.dtype.kind != "U"}
    if saved and not expected:
        raise InputError("the files of --expect hold text and no output")
    return expected


def matches(outputs: Mapping[str, Array], expected: Mapping[str, Array], atol: float) -> bool:
    verdicts = {name: compare(outputs[name], want, atol) for name, want in expected.items()}
    for name, (_, report) in verdicts.items():
        print(f"{printable(name)}: {report}")
    return all(agrees for agrees, _ in verdicts.values())


def try_without_normalizer(
    options: Namespace,
    engine: Engine,
    result: Result,
    task: Task,
    expected: Mapping[str, Array],
) -> None:
    scaling = engine.metadata()["scaling"]
    if not any(scaling.values()):
        return
    raw = load(options.model, settings=settings_of(options) | {"normalize": False})
    if raw.metadata["scaling"] == scaling:
        return
    again = raw.predict(result.batch.inputs, outputs=task.outputs, state=task.state)
    if all(compare(again[name], want, options.atol)[0] for name, want in expected.items()):
        print(
            "They match with normalize = false: these outputs were saved without the "
            "normalizer, as DL4J's output() gives them. If callers will scale their own inputs, "
            "pass --set normalize=false; if not, save the input from before the normalizer."
        )
    else:
        print("Switching the normalizer off does not help.")
