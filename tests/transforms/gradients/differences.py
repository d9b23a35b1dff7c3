"""Central differences of a function, to hold gradients against."""

import numpy as np

# The step and the tolerance, for a function that computes in float64 and for one in float32.
DOUBLE, SINGLE = (1e-6, 2e-4), (2e-3, 2e-3)


def assert_gradients(gradients, function, arrays, random, fixed=(), precision=DOUBLE):
    """`function(arrays)` is a number. All arrays move at once, in a random direction.

    Each moves in inverse proportion to its gradient, so that an error in any counts alike.
    Elements that equal one of `fixed` stay, since the function jumps there.
    """
    arrays = {name: np.asarray(array, np.float64) for name, array in arrays.items()}
    norms = {name: np.linalg.norm(gradient.ravel()) for name, gradient in gradients.items()}
    assert max(norms.values()) > 0, "gradients of zeros prove nothing"
    # A gradient that cancels to zero keeps the rounding errors of the others.
    norms = {name: max(norm, max(norms.values()) / 100) for name, norm in norms.items()}
    least, direction = min(norms.values()), {}
    for name, gradient in gradients.items():
        assert gradient.shape == arrays[name].shape, name
        moves = ~np.isin(arrays[name], fixed)
        direction[name] = random.normal(size=gradient.shape) * moves * (least / norms[name])

    step, tolerance = precision

    def error(names):
        ahead, behind = (
            function(arrays | {name: arrays[name] + way * direction[name] for name in names})
            for way in (step, -step)
        )
        got = sum(np.sum(gradients[name] * direction[name]) for name in names)
        return float(abs(got - (ahead - behind) / (2 * step)) / least)

    assert error(gradients) <= tolerance, {name: error([name]) for name in gradients}


def weighted_sum(epsilons, outputs):
    """An output with no epsilon takes no part, even if it is infinite."""
    return sum(np.sum(e[e != 0] * outputs[name][e != 0]) for name, e in epsilons.items())
