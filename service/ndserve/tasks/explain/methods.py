"""The table of methods, the simplest of them, and what is added to any method's attributions."""

from collections.abc import Callable

import numpy as np

from ndserve.core.explain_options import GRAD_CAM, INTEGRATED_GRADIENTS, SALIENCY
from ndserve.core.results import Explanation
from ndserve.core.source import Array
from ndserve.tasks.explain import grad_cam, integrated_gradients
from ndserve.tasks.explain.baselines import make_baselines
from ndserve.tasks.explain.context import ExplainContext, Runs
from ndserve.tasks.explain.targets import select_targets


def _compute_saliency(context: ExplainContext) -> Runs[dict[str, Array]]:
    """Saliency (Simonyan et al., 2013) is the size of the target's gradient.

    Where there is a baseline, the gradient is multiplied by the distance from it.
    """
    selection = yield from select_targets(context)
    request, wrt = context.open_gates()
    baselines = make_baselines(context)
    gradients = yield from context.compute_target_gradient(request, selection.epsilon, wrt)
    for name, baseline in baselines.items():
        gradients[name] = gradients[name] * (request.feeds[name] - baseline)
    return {name: np.abs(x) for name, x in context.sum_by_input(gradients).items()}


# A method gives each input's attributions in the shape of its feed.
_METHODS: dict[str, Callable[[ExplainContext], Runs[dict[str, Array]]]] = {
    GRAD_CAM: grad_cam.attribute,
    INTEGRATED_GRADIENTS: integrated_gradients.attribute,
    SALIENCY: _compute_saliency,
}


def explain(context: ExplainContext) -> Runs[Explanation]:
    result, facts = context.result, context.facts
    result.method, result.shares = context.options.method, {}
    result |= yield from _METHODS[result.method](context)
    for name, array in result.items():
        is_text = name in facts.tokens and array.ndim == 2 and not facts.signature.layers
        if time_axis := 1 if is_text else context.specs[name].time_axis:
            result.shares[name] = _compute_shares(array, time_axis)
    return result


def _compute_shares(attributions: Array, time_axis: int) -> Array:
    """Give [N, T]: each step's part of a row's absolute attribution."""
    others = tuple(axis for axis in range(1, attributions.ndim) if axis != time_axis)
    sizes = np.abs(attributions).sum(axis=others)
    totals = sizes.sum(axis=1, keepdims=True)
    shares: Array = sizes / np.where(totals == 0, 1, totals)
    return shares
