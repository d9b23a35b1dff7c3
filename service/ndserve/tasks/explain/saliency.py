"""Saliency (Simonyan et al., 2013): the size of the target's gradient."""

import numpy as np

from ndserve.core.source import Array
from ndserve.tasks.explain.baselines import make_baselines
from ndserve.tasks.explain.context import ExplainContext, Runs
from ndserve.tasks.explain.targets import select_targets


def attribute(context: ExplainContext) -> Runs[dict[str, Array]]:
    """Where there is a baseline, the gradient is multiplied by the distance from it."""
    selection = yield from select_targets(context)
    request, wrt = context.open_gates()
    baselines = make_baselines(context)
    gradients = yield from context.compute_target_gradient(request, selection.epsilon, wrt)
    for name, baseline in baselines.items():
        gradients[name] = gradients[name] * (request.feeds[name] - baseline)
    return {name: np.abs(x) for name, x in context.sum_by_input(gradients).items()}
