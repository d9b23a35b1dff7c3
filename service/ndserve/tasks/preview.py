"""Shows a picture as it was decoded, and as the model gets it."""

from dataclasses import dataclass

from ndserve.core.errors import InputError
from ndserve.core.results import Prediction, Thumbnail
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.inputs import Inputs, make_request
from ndserve.tasks.task import Task


@dataclass
class Preview(Task[dict[str, Thumbnail]]):
    """The model runs too, so a preview is refused and limited just as a prediction is."""

    finishes_quickly = False

    def __post_init__(self) -> None:
        if (image := self.engine.card.image) is None:
            raise InputError(self.engine.card.refusals["pictures"])
        self._image = image

    def prepare(self, inputs: Inputs) -> RunRequest:
        request = make_request(self.engine, inputs)
        self._array, self._files = request.feeds[self._image.input], inputs.files
        if len(self._array) != 1:
            raise InputError(f"got {len(self._array)} pictures; a preview shows one")
        return request

    def finish(self, prediction: Prediction) -> dict[str, Thumbnail]:
        # A server that never sees a picture starts sooner without Pillow.
        from ndserve.processing.pictures.drawing import preview_array, preview_file

        whole = given = preview_array(self._array, self._image)
        if self._files:
            whole = preview_file(self._files[0], self.engine.limits, self._image.background)
        return {"picture": whole, "input": given}
