"""Decides whether inputs can be shown as a picture, and how their attributions become heat."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.core.results import Explanation
from ndserve.core.source import Array
from ndserve.processing.pictures import heat
from ndserve.processing.pictures.preparation import Frame
from ndserve.tasks.explain.grad_cam import is_channels_last, unfolded


def painter(
    card: Card, inputs: Any, pictures: Sequence[bytes], frames: Sequence[Frame], limits: Limits
) -> Callable[[Explanation], bytes]:
    """Refuses before any run. `inputs` are checked ones, perhaps made from `pictures`."""
    specs = card.signature.required_inputs
    named = inputs if isinstance(inputs, Mapping) else {specs[0].name: inputs}
    images = {}
    for spec in specs:
        if form := unfolded(spec, named[spec.name].shape, 4, card):
            images[spec.name] = form, (2, 0, 1) if is_channels_last(spec, form, card) else (0, 1, 2)
    if not images:
        raise InputError("a heat map needs an image, and no input is one; ask for arrays")
    if (rows := max(form[0] for form, _ in images.values())) != 1:
        raise InputError(f"got {rows} images; a heat map shows one")

    def planes(name: str, array: Array) -> Array:
        form, order = images[name]
        return array.reshape(form[1:]).transpose(order)

    def paint(explanation: Explanation) -> bytes:
        name = next((name for name in images if name in explanation), None)
        if name is None:
            raise InputError("no image among the inputs has attributions; ask for arrays")
        sizes = np.abs(planes(name, explanation[name]).sum(axis=0))
        if pictures and card.image:
            return heat.over_picture(pictures[0], frames[0], sizes, limits, card.image.background)
        return heat.over_array(planes(name, named[name]), sizes)

    return paint
