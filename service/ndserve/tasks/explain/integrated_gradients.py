"""Integrated gradients (Sundararajan et al., 2017), by an adaptive midpoint rule.

Forward runs give the true change over each piece of the path, so the error of each piece is known,
and the worst are cut in three. No gradient is kept: memory does not grow with the steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ndserve.core.explain_options import DEFAULT_STEPS
from ndserve.core.source import Array
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.explain.baselines import make_baselines
from ndserve.tasks.explain.context import ExplainContext, Runs, make_backward_request
from ndserve.tasks.explain.targets import select_targets

# The points of a path share a run while their inputs and outputs come to no more than this.
_RUN_BYTES = 1 << 20
# A backward run may hold this many times its input.
_GROWTH = 1 << 10
_FIRST_PIECES = 32
_MOST_CUTS = 16
# The sum may miss by this part of the change from the baseline to the input.
_TOLERANCE = 0.01
# The pieces' errors must not merely cancel. This is a part of the distance that the output travels.
_PIECEWISE_TOLERANCE = 0.05
# float32 leaves this part of the output's size uncertain.
_NOISE = 1e-6
_NARROWEST = 1e-7


def attribute(context: ExplainContext) -> Runs[dict[str, Array]]:
    epsilon, _, independent_rows = yield from select_targets(context)
    request, wrt = context.open_gates()
    ends = {name: request.feeds[name] for name in wrt}
    starts = {name: np.broadcast_to(x.dtype.type(0), x.shape) for name, x in ends.items()}
    starts |= make_baselines(context)
    parts: list[Any] = [...]
    width = 1
    if independent_rows:
        parts = [slice(row, row + 1) for row in range(len(epsilon))]
        size = sum(x[0].nbytes for x in (*request.feeds.values(), epsilon))
        room = min(_RUN_BYTES, int(context.engine.limits.max_run_bytes) // _GROWTH)
        width = max(1, min(room // size, context.card.max_batch_size))
    found = {name: np.zeros(x.shape, np.result_type(x, np.float32)) for name, x in starts.items()}
    context.result.completeness = []
    for part in parts:
        feeds, own = ({name: x[part] for name, x in xs.items()} for xs in (request.feeds, starts))
        path = IntegrationPath(replace(request, feeds=feeds), own, epsilon[part], width)
        totals, check = yield from _integrate(path, int(context.options.steps or DEFAULT_STEPS))
        context.result.completeness.append(check)
        for name, total in totals.items():
            found[name][part] = total
    return context.sum_by_input(found)


@dataclass(frozen=True)
class IntegrationPath:
    """The straight line to a row, or to a batch whose rows cannot be taken apart."""

    # The path ends at this request's feeds.
    request: RunRequest
    # Each feed that moves starts from here.
    starts: Mapping[str, Array]
    epsilon: Array
    # This many points may be stacked in one run.
    width: int

    def compute_values(self, points: Array) -> Runs[Array]:
        places = np.flatnonzero(self.epsilon)
        found = []
        for first in range(0, len(points), self.width):
            some = points[first : first + self.width]
            # A detector's request may have its boxes too, after the scores that are explained.
            y, *_ = (yield replace(self._make_request(some), is_callers=False)).values()
            found.append(y.reshape(len(some), -1)[:, places] @ self.epsilon.flat[places])
        return np.concatenate(found).astype(np.float64)

    def compute_slopes(
        self, points: Array, weights: Array, totals: dict[str, Array]
    ) -> Runs[Array]:
        """Give the output's slope along the path, and add each point's terms to `totals`."""
        slopes, ends = np.zeros(len(points)), self.request.feeds
        for first in range(0, len(points), self.width):
            some = slice(first, first + self.width)
            count = len(points[some])
            at, epsilon = self.request.outputs[0], _repeat(self.epsilon, count)
            gradients = yield make_backward_request(
                self._make_request(points[some]), at, epsilon, list(self.starts)
            )
            for name, start in self.starts.items():
                terms = gradients[name].reshape(count, -1) * (ends[name] - start).ravel()
                slopes[some] += terms.sum(axis=1, dtype=np.float64)
                totals[name] += np.einsum("p,pv->v", weights[some], terms).reshape(start.shape)
        return slopes

    def _make_request(self, points: Array) -> RunRequest:
        feeds = {name: _repeat(x, len(points)) for name, x in self.request.feeds.items()}
        for name, start in self.starts.items():
            end = self.request.feeds[name]
            moved = [(1 - point) * start + point * end for point in points.tolist()]
            feeds[name] = np.asarray(moved[0]) if len(moved) == 1 else np.concatenate(moved)
        return replace(self.request, feeds=feeds)


def _integrate(
    path: IntegrationPath, most_steps: int
) -> Runs[tuple[dict[str, Array], dict[str, Any]]]:
    """Give the attributions, and how near their sum came to the change in the output."""
    totals = {name: np.zeros(start.shape) for name, start in path.starts.items()}
    steps = min(_FIRST_PIECES, most_steps)
    edges = np.linspace(0, 1, steps + 1)
    values = yield from path.compute_values(edges)
    slopes = yield from path.compute_slopes(_find_middles(edges), np.diff(edges), totals)
    while len(worst := _find_worst(edges, values, slopes)[: (most_steps - steps) // 3]):
        steps += 3 * len(worst)
        left, third = edges[worst], np.diff(edges)[worst] / 3
        cuts = np.concatenate([left + third, left + 2 * third])
        # The old middle stays, with a third of its weight.
        points = np.concatenate([left + third / 2, left + 2.5 * third, _find_middles(edges)[worst]])
        new = yield from path.compute_slopes(
            points, np.concatenate([third, third, -2 * third]), totals
        )
        by_place = np.argsort(np.concatenate([_find_middles(edges), points[: len(cuts)]]))
        slopes = np.concatenate([slopes, new[: len(cuts)]])[by_place]
        edges = np.concatenate([edges, cuts])
        values = np.concatenate([values, (yield from path.compute_values(cuts))])[np.argsort(edges)]
        edges.sort()
    change, total = float(values[-1] - values[0]), float(sum(x.sum() for x in totals.values()))
    error = abs(total - change) / abs(change) if change else None if total else 0.0
    return totals, {"change": change, "sum": total, "error": error, "steps": steps}


def _find_worst(edges: Array, values: Array, slopes: Array) -> Array:
    """Find the pieces that hold half of the error, worst first; none once it is small enough."""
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


def _find_middles(edges: Array) -> Array:
    middles: Array = (edges[:-1] + edges[1:]) / 2
    return middles


def _repeat(array: Array, count: int) -> Array:
    return array if count == 1 else np.concatenate([array] * count)
