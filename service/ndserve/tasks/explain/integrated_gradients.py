"""Integrated gradients (Sundararajan et al., 2017), by an adaptive midpoint rule.

Forward runs give the true change over each piece of the path, so the error of each piece is known,
and the worst are cut in three. No gradient is kept: memory does not grow with the steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ndserve.core.source import Array
from ndserve.tasks.explain.runs import Runs, backward, forward

if TYPE_CHECKING:
    from ndserve.runtime.requests import RunRequest

_FIRST_PIECES = 32
_MOST_CUTS = 16
# Of the change from the baseline to the input.
_TOLERANCE = 0.01
# The pieces' errors must not merely cancel. This is of the distance that the output travels.
_PIECEWISE_TOLERANCE = 0.05
# Of the output's size: what float32 leaves uncertain.
_NOISE = 1e-6
_NARROWEST = 1e-7


@dataclass(frozen=True)
class Path:
    """The straight line to a row, or to a batch whose rows cannot be taken apart."""

    base: "RunRequest"
    feeds: Mapping[str, Array]
    # Where each feed that moves starts from.
    starts: Mapping[str, Array]
    epsilon: Array
    # How many of its points may be stacked in one run.
    width: int

    def values(self, points: Array) -> Runs[Array]:
        places = np.flatnonzero(self.epsilon)
        found = []
        for first in range(0, len(points), self.width):
            some = points[first : first + self.width]
            y = yield from forward(self.base, self._at(some))
            found.append(y.reshape(len(some), -1)[:, places] @ self.epsilon.flat[places])
        return np.concatenate(found).astype(np.float64)

    def slopes(self, points: Array, weights: Array, totals: dict[str, Array]) -> Runs[Array]:
        """The output's slope along the path. Each point's weighted terms are added to `totals`."""
        slopes = np.zeros(len(points))
        for first in range(0, len(points), self.width):
            some = slice(first, first + self.width)
            count = len(points[some])
            at, epsilon = self.base.outputs[0], _repeated(self.epsilon, count)
            gradients = yield from backward(
                self.base, self._at(points[some]), at, epsilon, list(self.starts)
            )
            for name, start in self.starts.items():
                terms = gradients[name].reshape(count, -1) * (self.feeds[name] - start).ravel()
                slopes[some] += terms.sum(axis=1, dtype=np.float64)
                totals[name] += np.einsum("p,pv->v", weights[some], terms).reshape(start.shape)
        return slopes

    def _at(self, points: Array) -> dict[str, Array]:
        feeds = {name: _repeated(x, len(points)) for name, x in self.feeds.items()}
        for name, start in self.starts.items():
            end = self.feeds[name]
            moved = [(1 - point) * start + point * end for point in points.tolist()]
            feeds[name] = np.asarray(moved[0]) if len(moved) == 1 else np.concatenate(moved)
        return feeds


def integrated(path: Path, most_steps: int) -> Runs[tuple[dict[str, Array], dict[str, Any]]]:
    """The attributions, and how near their sum came to the change in the output."""
    totals = {name: np.zeros(start.shape) for name, start in path.starts.items()}
    steps = min(_FIRST_PIECES, most_steps)
    edges = np.linspace(0, 1, steps + 1)
    values = yield from path.values(edges)
    slopes = yield from path.slopes(_middles(edges), np.diff(edges), totals)
    while len(worst := _worst(edges, values, slopes)[: (most_steps - steps) // 3]):
        steps += 3 * len(worst)
        left, third = edges[worst], np.diff(edges)[worst] / 3
        cuts = np.concatenate([left + third, left + 2 * third])
        # The old middle stays, with a third of its weight.
        points = np.concatenate([left + third / 2, left + 2.5 * third, _middles(edges)[worst]])
        new = yield from path.slopes(points, np.concatenate([third, third, -2 * third]), totals)
        by_place = np.argsort(np.concatenate([_middles(edges), points[: len(cuts)]]))
        slopes = np.concatenate([slopes, new[: len(cuts)]])[by_place]
        edges = np.concatenate([edges, cuts])
        values = np.concatenate([values, (yield from path.values(cuts))])[np.argsort(edges)]
        edges.sort()
    change, total = float(values[-1] - values[0]), float(sum(x.sum() for x in totals.values()))
    error = abs(total - change) / abs(change) if change else None if total else 0.0
    return totals, {"change": change, "sum": total, "error": error, "steps": steps}


def _worst(edges: Array, values: Array, slopes: Array) -> Array:
    """The pieces that hold half of the error, worst first; none once it is small enough."""
    widths, rises = np.diff(edges), np.diff(values)
    errors, noise = slopes * widths - rises, _NOISE * np.abs(values).max()
    sizes = np.abs(errors)
    too_far = abs(errors.sum()) > max(_TOLERANCE * abs(rises.sum()), noise)
    too_rough = sizes.sum() > max(_PIECEWISE_TOLERANCE * np.abs(rises).sum(), len(sizes) * noise)
    # A jump in the output has no slope, however near one looks.
    sizes[widths < _NARROWEST] = 0
    if not ((too_far or too_rough) and 0 < sizes.sum() < np.inf):
        return np.zeros(0, int)
    order = np.argsort(-sizes)[:_MOST_CUTS]
    return order[: 1 + np.searchsorted(sizes[order].cumsum(), sizes.sum() / 2)]


def _middles(edges: Array) -> Array:
    middles: Array = (edges[:-1] + edges[1:]) / 2
    return middles


def _repeated(array: Array, count: int) -> Array:
    return array if count == 1 else np.concatenate([array] * count)
