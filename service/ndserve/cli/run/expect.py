"""`ndserve run --expect`: compares the outputs with saved ones."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from ndserve.cli.options import escape, open_with_changes
from ndserve.cli.run.batches import Batch, RunOptions, run_batch
from ndserve.cli.run.results import Result, join_sequences
from ndserve.core.errors import InputError, NdserveError
from ndserve.core.source import Array
from ndserve.loading.models import start
from ndserve.loading.samples import compare_outputs, read_saved_outputs
from ndserve.runtime.engine import Engine
from ndserve.tasks.inputs import Inputs, make_request

_NO_REVERT = "the outputs were saved without revertLabels"
_SCALED_PADDING = "the padding was scaled too, as normalizer.transform(features) does"
_ALTERNATIVES: list[tuple[dict[str, Any], str]] = [
    ({"scale_padding": True}, f"{_SCALED_PADDING}."),
    ({"scale_padding": False}, "the padding was zero, as normalizer.transform(dataSet) leaves it."),
    ({"normalize": "inputs"}, f"{_NO_REVERT}."),
    ({"normalize": "inputs", "scale_padding": True}, f"{_NO_REVERT}, and {_SCALED_PADDING}."),
    (
        {"normalize": False},
        "these outputs were saved without the normalizer, as DL4J's output() gives them. If "
        "callers will scale their own inputs, pass --set normalize=false; if not, save the input "
        "from before the normalizer.",
    ),
]


def read_expected(options: Namespace, names: Sequence[str]) -> dict[str, Array]:
    if options.atol is not None and not options.expect:
        raise InputError("--atol is for --expect")
    return read_saved_outputs(options.expect or (), names)


def check_expected(
    options: Namespace, engine: Engine, runs: Sequence[tuple[Batch, Result]], wanted: RunOptions
) -> bool:
    """Print how each output compares, and tell whether all of them match."""
    verdicts = _compare_all([result for _, result in runs], wanted, options.atol)
    for name, (_, report) in verdicts.items():
        print(f"{escape(name)}: {report}")
    all_match = all(matches for matches, _ in verdicts.values())
    (batch, _), *others = runs
    can_try = not others and isinstance(batch.inputs, Inputs)
    if not all_match and can_try and any(engine.card.scaling.values()):
        print(_try_scalings(options, engine, batch, wanted))
    return all_match


def _compare_all(
    results: Sequence[Result], wanted: RunOptions, atol: float | None
) -> dict[str, tuple[bool, str]]:
    if not wanted.expected:
        return {}
    passed = [result.drop_filtered() for result in results]
    whole, kept = _join(results), _join([x for x in passed if x.rows] or passed)
    return compare_outputs(whole, kept, wanted.expected, atol)


def _join(results: Sequence[Result]) -> dict[str, Array]:
    return join_sequences(results) if results[1:] else results[0].outputs


def _try_scalings(options: Namespace, engine: Engine, batch: Batch, wanted: RunOptions) -> str:
    """After a mismatch, name the settings under which the outputs do match."""
    assert isinstance(batch.inputs, Inputs)
    has_masks = bool(make_request(engine, batch.inputs, None, wanted.state).variant.masks)
    for changes, meaning in _ALTERNATIVES:
        if "scale_padding" in changes and not has_masks:
            continue
        try:
            _, _, blueprint = open_with_changes(options, changes)
            # It keeps the first engine's revision, so that it takes the same state.
            other = start(blueprint, "", engine.version, engine.device, revision=engine.revision)
            again = run_batch(other, batch, wanted)
        except NdserveError:
            continue
        if all(matches for matches, _ in _compare_all([again], wanted, options.atol).values()):
            lines = " and ".join(f"{key} = {json.dumps(value)}" for key, value in changes.items())
            return f"They match with {lines}: {meaning}"
    return "Switching the normalizer off does not help, nor does another way of applying it."
