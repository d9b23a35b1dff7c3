"""Turns what a caller sent, once it is arrays, into a request that the engine can run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from ndserve.core.card import Shape, Signature, TensorSpec, fits
from ndserve.core.errors import InputError, listed
from ndserve.core.source import Array
from ndserve.core.table import STRING
from ndserve.processing.pictures.geometry import Frame
from ndserve.processing.pictures.preparation import refuse_raw_pixels
from ndserve.processing.steps import apply_steps
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest

_Arrays = TypeVar("_Arrays", bound=Array | dict[str, Array])


@dataclass(slots=True)
class Inputs:
    # A lone array is for the only input.
    arrays: Array | dict[str, Array]
    # Whether a sample may come without its batch axis. V2 and `ndserve run` state whole shapes.
    may_lack_batch_axis: bool = True
    # The files that the rows were made from, and where each picture lies in its row.
    files: Sequence[bytes] = ()
    frames: Sequence[Frame] = ()

    def list_arrays(self) -> list[Array]:
        return list(self.arrays.values()) if isinstance(self.arrays, dict) else [self.arrays]

    def get_shapes(self, names: Iterable[str]) -> dict[str, Shape]:
        """Gradients and attributions go back in the shapes that these inputs came in."""
        sent = self.arrays
        return {name: (sent[name] if isinstance(sent, dict) else sent).shape for name in names}


def make_request(
    engine: Engine,
    inputs: Inputs,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, Any] | None = None,
) -> RunRequest:
    """Apply the inputs' steps, and check the result against the model."""
    card, arrays = engine.card, inputs.arrays
    if card.array_steps and (isinstance(arrays, dict) or card.main_input.steps):
        arrays = dict(arrays) if isinstance(arrays, dict) else {card.main_spec.name: arrays}
        apply_steps(card.inputs, arrays, may_add=True)
    if inputs.may_lack_batch_axis:
        arrays = add_batch_axis(arrays, card.signature, stateful=state is not None)
    request = engine.make_request(arrays, outputs, state)
    if card.pixel_limit:
        request.recheck = partial(refuse_raw_pixels, card.pixel_limit)
        request.recheck(request.feeds)
    return request


def make_gradient_request(
    engine: Engine, inputs: Inputs, outputs: Sequence[str] | None = None
) -> RunRequest:
    """Do as `make_request` does, but refuse what no gradient can pass through."""
    if steps := engine.card.array_steps:
        names = listed(step.name for step in steps)
        raise InputError(f"this model has the steps {names}, and a step has no gradient")
    if strings := [x.name for x in engine.card.signature.required_inputs if x.dtype == STRING]:
        raise InputError(f"the input {listed(strings)} holds strings, which have no gradient")
    request = make_request(engine, inputs, outputs)
    if request.optional_feeds:
        names = listed(request.optional_feeds)
        raise InputError(f"gradients are taken without optional inputs, so leave out {names}")
    return request


def add_batch_axis(inputs: _Arrays, signature: Signature, *, stateful: bool) -> _Arrays:
    """Add the axis only if every input lacks it, and can be read in no other way."""
    sent, inputs = inputs, _add_channel_axis(inputs, signature.inputs[0])
    named = inputs if isinstance(inputs, dict) else {signature.inputs[0].name: inputs}
    for spec in signature.inputs:
        if spec.optional:
            continue
        array = named.get(spec.name)
        if array is None or array.ndim == len(spec.shape):
            return sent
        twins = signature.find_twins(spec.name)
        forms = [form for twin in (spec, *twins) for form in _list_forms(twin, stateful)]
        if not _is_single(array.shape, forms):
            return sent
    if not isinstance(inputs, dict):
        return cast(_Arrays, inputs[None])
    # An ONNX file's optional input need have no batch axis.
    whole = {
        x.name
        for x in signature.inputs
        if x.optional and x.name in inputs and fits(inputs[x.name].shape, x.shape)
    }
    return cast(_Arrays, {name: x if name in whole else x[None] for name, x in inputs.items()})


def _add_channel_axis(inputs: _Arrays, spec: TensorSpec) -> _Arrays:
    """NumPy and Pillow keep a gray picture as `[height, width]`."""
    array = inputs.get(spec.name) if isinstance(inputs, dict) else inputs
    if array is None or array.ndim != 2:
        return inputs
    for form in spec.forms:
        is_gray = len(form) == 4 and form[1:] in ((1, *array.shape), (*array.shape, 1))
        if is_gray and not any(fits(array.shape, other) for other in spec.forms):
            array = array.reshape(form[1:])
            return cast(_Arrays, inputs | {spec.name: array} if isinstance(inputs, dict) else array)
    return inputs


def _list_forms(spec: TensorSpec, stateful: bool) -> tuple[Shape, ...]:
    if stateful and spec.time_axis and len(spec.shape) == 3:
        return *spec.forms, (spec.shape[0], spec.shape[3 - spec.time_axis])
    return spec.forms


def _is_single(shape: Shape, forms: list[Shape]) -> bool:
    """Whether it does not fit as it is, and the axis that it lacks can only be the first."""
    widened = {(*shape[:axis], 1, *shape[axis:]) for axis in range(len(shape) + 1)}
    fitting = {one for one in (shape, *widened) if any(fits(one, form) for form in forms)}
    return fitting == {(1, *shape)}
