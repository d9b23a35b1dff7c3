"""Gives a lone sample its batch axis, where there is no other way to read it."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from ndserve.core.card import Shape, Signature, TensorSpec, fits
from ndserve.core.source import Array
from ndserve.runtime.requests import as_array

_Inputs = TypeVar("_Inputs", bound=Array | dict[str, Array])


def as_arrays(inputs: Any) -> Array | dict[str, Array]:
    """What a Python program passes, as the codecs would have decoded it."""
    if isinstance(inputs, Mapping):
        return {name: as_array(f"input {name!r}", values) for name, values in inputs.items()}
    return as_array("the input", inputs)


def with_batch_axis(inputs: _Inputs, signature: Signature, *, stateful: bool) -> _Inputs:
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
    if not isinstance(inputs, dict):
        return cast(_Inputs, inputs[None])
    # An ONNX file's optional input need have no batch axis.
    whole = {
        x.name
        for x in signature.inputs
        if x.optional and x.name in inputs and fits(inputs[x.name].shape, x.shape)
    }
    return cast(_Inputs, {name: x if name in whole else x[None] for name, x in inputs.items()})


def shapes_as_sent(sent: Array | dict[str, Array], names: Iterable[str]) -> dict[str, Shape]:
    """A lone sample's gradients and attributions lose the batch axis again."""
    return {name: (sent[name] if isinstance(sent, dict) else sent).shape for name in names}


def _forms(spec: TensorSpec, stateful: bool) -> tuple[Shape, ...]:
    if stateful and spec.time_axis and len(spec.shape) == 3:
        return *spec.forms, (spec.shape[0], spec.shape[3 - spec.time_axis])
    return spec.forms


def _is_single(shape: Shape, forms: list[Shape]) -> bool:
    """Whether it does not fit as it is, and the axis that it lacks can only be the first."""
    widened = {(*shape[:axis], 1, *shape[axis:]) for axis in range(len(shape) + 1)}
    fitting = {one for one in (shape, *widened) if any(fits(one, form) for form in forms)}
    return fitting == {(1, *shape)}
