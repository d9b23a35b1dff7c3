"""Gives a lone sample its batch axis, where there is no other way to read it."""

from ndserve.card import Shape, Signature, TensorSpec, fits
from ndserve.source import Array


def with_batch_axis(
    inputs: Array | dict[str, Array], signature: Signature, *, stateful: bool
) -> Array | dict[str, Array]:
    """The inputs as they are, unless all lack the axis. Masks then get it too."""
    named = inputs if isinstance(inputs, dict) else {signature.inputs[0].name: inputs}
    for spec in signature.inputs:
        if spec.optional:
            continue
        array = named.get(spec.name)
        if array is None or array.ndim == len(spec.shape):
            return inputs
        twins = (x for other in signature.alternatives for x in other.inputs if x.name == spec.name)
        forms = [form for twin in (spec, *twins) for form in _forms(twin, stateful)]
        if not _is_single(array.shape, forms):
            return inputs
    if isinstance(inputs, dict):
        return {name: array[None] for name, array in inputs.items()}
    return inputs[None]


def _forms(spec: TensorSpec, stateful: bool) -> tuple[Shape, ...]:
    if stateful and spec.time_axis and len(spec.shape) == 3:
        return *spec.forms, (spec.shape[0], spec.shape[3 - spec.time_axis])
    return spec.forms


def _is_single(shape: Shape, forms: list[Shape]) -> bool:
    """Whether it does not fit as it is, and the axis that it lacks can only be the first."""
    widened = {(*shape[:axis], 1, *shape[axis:]) for axis in range(len(shape) + 1)}
    fitting = {one for one in (shape, *widened) if any(fits(one, form) for form in forms)}
    return fitting == {(1, *shape)}
