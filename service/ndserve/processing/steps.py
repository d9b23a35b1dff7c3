"""Applies an input's or an output's steps to one request's values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ndserve.core.card import Processing
from ndserve.core.errors import InputError, StepError, quoted
from ndserve.core.source import Array
from ndserve.core.steps import Step
from ndserve.processing.pictures.geometry import Frame
from ndserve.processing.pictures.preparation import FramedRow


def apply_steps(
    tensors: Mapping[str, Processing], arrays: dict[str, Array], *, may_add: bool
) -> None:
    """Replace values in `arrays`. With `may_add`, a step may give several arrays by name."""
    pending = dict(tensors)
    # An input that a step fills passes its own steps too, wherever it stands in the order.
    while name := next((name for name in pending if name in arrays), None):
        for step in pending.pop(name).steps:
            # An array may be the caller's own, or a part of a whole batch's.
            if step.takes == "arrays":
                value: Any = {key: np.array(array) for key, array in arrays.items()}
            else:
                value = np.array(arrays[name])
            with _blame(step):
                result = step.apply(value)
                arrays |= _name_arrays(result if may_add else {name: result}, name)


def apply_file_step(step: Step, name: str, data: bytes) -> tuple[dict[str, Array], Frame | None]:
    """Make one row of the input `name`, or of several inputs. A picture also has a frame."""
    with _blame(step):
        result = step.apply(data)
        row, frame = result if isinstance(result, FramedRow) else (result, None)
        return _name_arrays(row, name), frame


def _name_arrays(result: Any, name: str) -> dict[str, Array]:
    arrays = {}
    for key, value in (
        result if isinstance(result, Mapping) and result else {name: result}
    ).items():
        array = arrays[key] = np.asarray(value)
        if array.dtype.kind not in "biuf" or array.itemsize > 8 or not array.dtype.isnative:
            raise TypeError(f"it returned {quoted(value)}; expected an array of real numbers")
    return arrays


@contextmanager
def _blame(step: Step) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # A library that calls `sys.exit` must not end the server.
    except (Exception, SystemExit) as error:
        summary = f"the step {quoted(step.name or type(step).__name__)} failed"
        raise StepError(summary, f"{type(error).__name__}: {error}") from error
