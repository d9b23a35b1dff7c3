"""A loaded model, as a Python program uses it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ndserve.core.errors import InputError, quoted
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import Explanation
from ndserve.core.source import Array
from ndserve.processing.boxes.yolo_v2 import Detection
from ndserve.processing.pictures.preparation import Frame
from ndserve.runtime.engine import Engine, Prediction
from ndserve.tasks.inputs import as_arrays, shapes_as_sent, with_batch_axis

_Arrays = Array | dict[str, Array]


class Model:
    """Made by `ndserve.load`. Several threads may use it at once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def metadata(self) -> dict[str, Any]:
        """What `GET /models/{name}` answers: inputs, outputs, layers, device, scaling and more."""
        return self._engine.metadata()

    def predict(
        self,
        inputs: Any,
        *,
        outputs: Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> Prediction:
        """Run an array, a dict of arrays by input name, or the bytes of a picture.

        `outputs` may name any layer. `state={}` starts a sequence, and the result's `state`
        continues it.
        """
        _, inputs, _ = self._read(inputs, stateful=state is not None)
        names = [outputs] if isinstance(outputs, str) else outputs
        if not (state is None or isinstance(state, Mapping)):
            raise InputError(f"state is {quoted(state)}; expected {{}} or the last result's state")
        if not all(isinstance(name, str) for name in names or ()):
            raise InputError(f"outputs is {quoted(names)}; expected names")
        [prediction] = self._engine.run([self._engine.request(inputs, names, state)])
        return prediction

    def backward(
        self,
        inputs: Any,
        epsilons: Any,
        *,
        wrt: Sequence[str] | None = None,
        batch_statistics: bool = False,
    ) -> dict[str, Array]:
        """The gradients of sum(epsilon * output), by name, for inputs as `predict` takes them.

        `epsilons` is an array, or a dict of arrays by the name of an output or a layer. `wrt` names
        inputs, layers and parameters such as "dense/W"; by default, the inputs. With
        `batch_statistics`, batch normalization uses the batch's own mean and variance.
        """
        sent, inputs, _ = self._read(inputs)
        names = [wrt] if isinstance(wrt, str) else wrt
        listing = isinstance(names, Collection) and all(isinstance(name, str) for name in names)
        if not (names is None or listing):
            raise InputError(f"wrt is {quoted(names)}; expected names")
        wanted = None if names is None else [str(name) for name in names]
        request = self._engine.backward_request(inputs, epsilons, wanted, bool(batch_statistics))
        request.answer_shapes = shapes_as_sent(sent, request.answer_shapes or {})
        return dict(self._engine.run([request])[0])

    def explain(
        self,
        inputs: Any,
        *,
        method: str = "integrated_gradients",
        target: str | int | Sequence[int] | None = None,
        output: str | None = None,
        layer: str | None = None,
        baseline: Any = None,
        steps: int | None = None,
        threshold: float = 0.5,
        iou: float = 0.4,
    ) -> Explanation:
        """What each input value did for a target, for inputs as `predict` takes them.

        `method` is "integrated_gradients" (from `baseline`, in at most `steps`), "saliency" or
        "grad_cam" (at `layer`). `target` is a label, an index in `output`, or "box:K" among the
        boxes that `detect` gives for `threshold` and `iou`; by default, each row's best.
        """
        from ndserve.tasks.explain.explainer import Explainer

        sent, inputs, frames = self._read(inputs)
        question = ExplainOptions(method, target, output, layer, baseline, steps, threshold, iou)
        found = Explainer(self._engine, inputs, question, frames).finish()
        found |= {name: found[name].reshape(x) for name, x in shapes_as_sent(sent, found).items()}
        return found

    def detect(
        self, inputs: Any, *, threshold: float = 0.5, iou: float = 0.4
    ) -> list[list[Detection]]:
        """The YOLO boxes of each image, best first. It takes what `predict` takes."""
        if not isinstance(inputs, bytes):
            _, inputs, _ = self._read(inputs)
        request, decode = self._engine.detection(inputs, threshold, iou)
        return decode(self._engine.run([request])[0])

    def _read(self, inputs: Any, *, stateful: bool = False) -> tuple[_Arrays, _Arrays, list[Frame]]:
        """The arrays that were sent, the same with a batch axis, and a picture's frame."""
        if isinstance(inputs, bytes):
            array, frame = self._engine.picture(inputs)
            return array, array, [frame]
        sent = as_arrays(inputs)
        return sent, with_batch_axis(sent, self._engine.card.signature, stateful=stateful), []
