"""A batch's outputs, in the rows that are written."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError
from ndserve.core.results import FILTERED, Prediction
from ndserve.core.source import Array
from ndserve.processing.classes import Ranking, rank_outputs
from ndserve.tasks.detect import Detections

# These name the file that a row came from, and its step there.
FILE, STEP = "file", "step"


@dataclass
class Result:
    # The count is 0 if the inputs share no first axis.
    rows: int
    outputs: Prediction
    # These columns name each row in the output.
    keys: dict[str, list[str]] = field(default_factory=dict)
    # Each tells for every row whether it is TRUNCATED or FILTERED, where any could be.
    marks: dict[str, Array] = field(default_factory=dict)
    detections: Detections | None = None
    top: dict[str, Ranking] = field(default_factory=dict)
    # These outputs may have as many rows as the input only by chance.
    unpaired: Collection[str] = ()

    def mark(self, name: str, rows: Collection[int]) -> None:
        self.marks[name] = np.zeros(self.rows, bool)
        self.marks[name][list(rows)] = True

    def drop_filtered(self) -> "Result":
        """Give the outputs of the rows that no filter dropped."""
        if FILTERED not in self.marks or not self.marks[FILTERED].any():
            return self
        kept = ~self.marks[FILTERED]
        outputs = Prediction({name: array[kept] for name, array in self.outputs.items()})
        return Result(int(kept.sum()), outputs)

    def pair_rows(self) -> None:
        """Make sure that each output has one row for each row of the input."""
        for name, array in self.outputs.items():
            if self.rows == 1 and not array.ndim:
                array = self.outputs[name] = array[None]
            if array.shape[:1] != (self.rows,):
                raise InputError(
                    f"the output {name!r} has shape {list(array.shape)}, so not one row for each "
                    "row of the input; write a .npz, with no --batch-size"
                )
            if name in self.unpaired:
                raise InputError(
                    f"the first axis of the output {name!r} may count something else, so it is "
                    "not one row for each row of the input; write a .npz with no --batch-size, "
                    "or pass --batch-size 1 if each row alone gives one"
                )

    def rank(self, count: int, card: Card) -> None:
        self.top = rank_outputs(self.outputs, count, card)


def split_steps(
    result: Result, time_axes: Mapping[str, int], step_keys: Mapping[str, list[str]]
) -> Result:
    """Give one sequence a row for each step, if an output has steps. The others are repeated."""
    outputs = result.outputs
    counts = {y.shape[time_axes[name]] for name, y in outputs.items() if name in time_axes}
    if not counts:
        return result
    if len(counts) > 1:
        raise InputError("the outputs differ in their numbers of steps; write JSON lines")
    [count], steps = counts, Prediction()
    for name, array in outputs.items():
        axis = time_axes.get(name)
        steps[name] = np.moveaxis(array, axis, 1)[0] if axis else array.repeat(count, 0)
    keys = {name: cells * count for name, cells in result.keys.items()}
    keys = {FILE: keys.pop(FILE), STEP: [str(n + 1) for n in range(count)], **keys}
    # A convolution may give fewer steps than it was given.
    keys |= {name: cells for name, cells in step_keys.items() if len(cells) == count}
    marks = {name: mark.repeat(count) for name, mark in result.marks.items()}
    return replace(result, rows=count, outputs=steps, keys=keys, marks=marks)


def join_sequences(results: Collection[Result]) -> Prediction:
    """Zeros fill the shorter ones, as they do in what DL4J gives for a masked batch."""
    joined = Prediction()
    for name in next(iter(results)).outputs:
        arrays = [np.atleast_1d(result.outputs[name]) for result in results]
        sizes = np.max([array.shape[1:] for array in arrays], axis=0)
        pads = ([(0, 0), *((0, n) for n in sizes - array.shape[1:])] for array in arrays)
        joined[name] = np.concatenate(list(map(np.pad, arrays, pads)))
    return joined


def rename_key(key: str, taken: Collection[str]) -> str:
    """A kept column gives way to a result of the same name."""
    return f"input_{key}" if key in taken else key
