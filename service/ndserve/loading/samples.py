"""Runs a model on arrays saved in files, and compares its outputs with saved ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ndserve.core.errors import InputError, ModelError, NdserveError, quoted
from ndserve.core.signatures import holds_picture
from ndserve.core.source import Array
from ndserve.formats.array_files import read_named
from ndserve.formats.model_files import ModelFiles
from ndserve.tasks.model import Model

_RELATIVE_TOLERANCE = 1e-4
_SMALLEST_SCALE = 1e-3


def check_sample(model: Model, files: ModelFiles, atol: float | None) -> None:
    """Refuse a model that does not give the sample outputs of its folder."""
    if not (files.sample_inputs or files.sample_outputs):
        return
    inputs, outputs = ([x["name"] for x in model.metadata[side]] for side in ("inputs", "outputs"))
    try:
        if not files.sample_inputs:
            raise InputError("there is a sample_output and no sample_input")
        expected = read_named([str(path) for path in files.sample_outputs], outputs, "output")
        sample = read_inputs([str(path) for path in files.sample_inputs], inputs)
        result = model.predict(sample, outputs=[*outputs, *expected])
    except (NdserveError, OSError) as error:
        raise ModelError(f"the sample does not run: {error}") from None
    for name, want in expected.items():
        matches, report = compare(result[name], want, atol)
        if not matches:
            device = model.metadata["device"]
            raise ModelError(f"the sample's output {quoted(name)} on {device}: {report}")


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> bytes | dict[str, Array]:
    if not holds_picture(first := Path(arguments[0])):
        return read_named(arguments, names, "input")
    if len(arguments) > 1:
        raise InputError(f"got {len(arguments)} files; a picture must come alone")
    return first.read_bytes()


def compare(got: Array, want: Array, atol: float | None) -> tuple[bool, str]:
    # DL4J and its users add and drop axes of size 1 freely.
    if want.dtype.kind not in "biuf" or got.squeeze().shape != want.squeeze().shape:
        return (
            False,
            f"MISMATCH: got shape {list(got.shape)}, expected {want.dtype} {list(want.shape)}",
        )
    got, want = got.astype(np.float64), want.astype(np.float64).reshape(got.shape)
    if atol is None:
        atol = _RELATIVE_TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=_SMALLEST_SCALE)
    with np.errstate(invalid="ignore"):
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        errors = np.where(same, 0, np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf))
    worst = errors.max(initial=0)
    if worst <= atol:
        return True, f"matches; the largest difference is {worst:.3g}, within {atol:.3g}"
    at = np.unravel_index(errors.argmax(), errors.shape)
    return False, (
        f"MISMATCH: {np.sum(errors > atol)} of {errors.size} values are off by over {atol:.3g}; "
        f"the worst, at {list(map(int, at))}, is {got[at]:.7g} and should be {want[at]:.7g}"
    )
