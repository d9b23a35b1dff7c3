"""Tells what each input value did for a target."""

from dataclasses import dataclass, replace

import numpy as np

from ndserve.core.errors import InputError
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import Explanation, Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.explain.layouts import find_layout
from ndserve.tasks.inputs import Inputs, add_batch_axis
from ndserve.tasks.task import Task


@dataclass
class Explain(Task[Explanation]):
    permission = "explain"
    is_slow = True

    options: ExplainOptions
    # Whether `draw` will be called, so that what cannot be drawn is refused before any run.
    will_draw: bool = False

    def prepare(self, inputs: Inputs) -> RunRequest:
        # A server that never explains starts sooner without the methods.
        from ndserve.tasks.explain.context import ExplainContext
        from ndserve.tasks.explain.methods import explain

        self._sent = self._batch = inputs
        if inputs.may_lack_batch_axis:
            arrays = add_batch_axis(inputs.arrays, self.engine.card.signature, stateful=False)
            self._batch = replace(inputs, arrays=arrays, may_lack_batch_axis=False)
        self._runs = explain(ExplainContext(self.engine, self._batch, self.options))
        if self.will_draw:
            self._find_images()
        return next(self._runs)

    def finish(self, prediction: Prediction) -> Explanation | RunRequest:
        try:
            # A value that is not finite passes through to the answer.
            with np.errstate(all="ignore"):
                return self._runs.send(prediction)
        except StopIteration as end:
            found: Explanation = end.value
        for name, shape in self._sent.get_shapes(found).items():
            found[name] = found[name].reshape(shape)
        return found

    def draw(self, found: Explanation) -> bytes:
        """Make a PNG of the one picture under its heat map."""
        from ndserve.processing.pictures.drawing import draw_heat, draw_heat_on_array

        names = [self.engine.card.main_spec.name, *self._images]
        name = next((name for name in names if name in self._images and name in found), None)
        if name is None:
            raise InputError("no image among the inputs has attributions; ask for arrays")
        layout, batch, limits = self._images[name], self._batch, self.engine.limits
        heat = np.abs(layout.move_channels(found[name], 1)[0].sum(axis=0))
        if batch.files and (image := self.engine.card.image):
            return draw_heat(batch.files[0], batch.frames[0], heat, limits, image.background)
        array = batch.arrays[name] if isinstance(batch.arrays, dict) else batch.arrays
        return draw_heat_on_array(layout.move_channels(array, 1)[0], heat)

    def _find_images(self) -> None:
        card = self.engine.card
        specs = card.signature.required_inputs
        shapes = self._batch.get_shapes(spec.name for spec in specs)
        layouts = {spec.name: find_layout(spec, shapes[spec.name], 4, card) for spec in specs}
        self._images = {name: layout for name, layout in layouts.items() if layout}
        if not self._images:
            raise InputError("a heat map needs an image, and no input is one; ask for arrays")
        if (rows := max(layout.shape[0] for layout in self._images.values())) != 1:
            raise InputError(f"got {rows} images; a heat map shows one")
