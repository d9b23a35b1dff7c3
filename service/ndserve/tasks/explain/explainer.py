"""One explanation, from the caller's inputs to its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ndserve.core.errors import InputError, listed, quoted
from ndserve.core.explain_options import DEFAULT_STEPS, GRAD_CAM, SALIENCY, ExplainOptions
from ndserve.core.results import Explanation, Prediction
from ndserve.core.source import Array
from ndserve.processing.boxes import yolo_v2
from ndserve.processing.classes import labels_of
from ndserve.processing.pictures.preparation import Frame
from ndserve.tasks.explain import baselines, grad_cam, targets
from ndserve.tasks.explain.graph_facts import survey_of
from ndserve.tasks.explain.integrated_gradients import Path, integrated
from ndserve.tasks.explain.runs import Runs, backward
from ndserve.transforms.probes import GATE, ODDS, TOKENS

if TYPE_CHECKING:
    from ndserve.runtime.engine import Engine
    from ndserve.runtime.requests import RunRequest

# The points of a path share a run while their inputs and outputs come to no more than this.
_RUN_BYTES = 1 << 20
# A backward run may hold this many times its input.
_GROWTH = 1 << 10


class Explainer:
    """Give `advance` the answer to each request that it returns, until it returns the explanation.

    So a Model can run them at once, and a server through its scheduler. `frames` are those of an
    input that was made from pictures.
    """

    def __init__(
        self, engine: "Engine", inputs: Any, question: ExplainOptions, frames: Sequence[Frame] = ()
    ) -> None:
        self._engine, self._card = engine, engine.card
        self._inputs, self._question, self._frames = inputs, question, frames
        self._output = question.output or targets.default_output(engine.card, question.target)
        self._base = engine.request(inputs, [self._output])
        self._base.refuse_optional_feeds()
        self._survey = survey_of(engine.source, self._base.variant.alternative)
        self._specs = {spec.name: spec for spec in self._survey.signature.required_inputs}
        self._runs = self._explained()

    def advance(self, answer: Prediction | None) -> "RunRequest | Explanation":
        try:
            # What is not finite passes through to the answer.
            with np.errstate(all="ignore"):
                return next(self._runs) if answer is None else self._runs.send(answer)
        except StopIteration as end:
            explanation: Explanation = end.value
            return explanation

    def finish(self) -> Explanation:
        """Carry out every run in this thread."""
        step = self.advance(None)
        while not isinstance(step, Explanation):
            step = self.advance(self._engine.run([step])[0])
        return step

    def _explained(self) -> Runs[Explanation]:
        question, output, layers = self._question, self._output, []
        if question.method == GRAD_CAM:
            known = self._engine.offered
            layers = grad_cam.candidates(self._survey, known, question.layer, output)
        first = self._engine.request(self._inputs, [output, *layers]) if layers else self._base
        answer = yield first
        y = answer[output]
        apart = self._engine.batches(first.variant) and y.shape[:1] == (first.rows,)
        # A graph from one vector to another has no batch axis.
        has_rows = apart or any(x.ndim > 1 for x in first.feeds.values())
        one_each = y.ndim > 1 or (has_rows and y.shape == (first.rows,))
        rows = y if one_each else y[None]
        chosen = self._targets(rows)
        epsilon = np.zeros(rows.shape, np.float64 if y.dtype == np.float64 else np.float32)
        for row, target in enumerate(chosen):
            epsilon[(row, *target.index)] = target.sign
        epsilon = epsilon.reshape(y.shape)

        result = Explanation()
        result.method = question.method
        result.targets = [{"output": output, "index": list(x.index), **x.details} for x in chosen]
        if question.method == SALIENCY:
            found = yield from self._saliency(epsilon, result)
        elif question.method == GRAD_CAM:
            found = yield from self._grad_cam(epsilon, layers, answer, result)
        else:
            found = yield from self._integrated(epsilon, apart, result)
        result |= {name: x.reshape(self._shape_sent(name)) for name, x in found.items()}
        result.shares = {
            name: _shares(array, axis)
            for name, array in found.items()
            if (axis := self._time_axis(name, array))
        }
        return result

    def _targets(self, rows: Array) -> list[targets.Target]:
        card, question, output = self._card, self._question, self._output
        if rows.dtype.kind != "f":
            raise InputError(f"{quoted(output)} does not hold floats, so it has no gradient")
        if not rows.size or np.isnan(rows).any():
            found = "holds NaN" if rows.size else "is empty"
            raise InputError(f"{quoted(output)} {found} for this input, so it has no explanation")
        labels, spec = labels_of(output, card), card.yolo
        if spec and output == spec.output:
            if targets.names_box(question.target, labels):
                yolo_v2.check_thresholds(question.threshold, question.iou)
                frames = self._frames or [self._engine.frame_of(self._base, spec.channels_last)]
                self._frames = frames
                return targets.boxes(rows, spec, frames, labels, question, self._engine.limits)
            labels = ()
        if rows[0].size == 1 and len(labels) == 2:
            return targets.two_classes(output, rows, question.target, card)
        last_steps = self._survey.last_steps(output, rows.shape, self._base.feeds)
        time_axis = self._survey.time_axes.get(output)
        return targets.elements(rows, question.target, labels, time_axis, last_steps)

    def _saliency(self, epsilon: Array, result: Explanation) -> Runs[dict[str, Array]]:
        base, moving = self._gated()
        starts = self._baselines(moving, result)
        gradients = yield from self._steepest(base, epsilon, moving, result)
        for name, start in starts.items():
            gradients[name] = gradients[name] * (base.feeds[name] - start)
        return {name: np.abs(x) for name, x in self._by_input(gradients).items()}

    def _grad_cam(
        self, epsilon: Array, layers: list[str], answer: Prediction, result: Explanation
    ) -> Runs[dict[str, Array]]:
        has_place = self._output in self._survey.time_axes or (
            epsilon.ndim > 2 and epsilon[0].size > max(epsilon.shape[1:])
        )
        feeding = self._survey.behind(layers[0]) & self._specs.keys()
        # ONNX's own convolutions always have their channels first.
        last = self._card.signature.layers and any(self._specs[x].channels_last for x in feeding)
        channel_axis = -1 if last else 1
        layer = result.layer = grad_cam.chosen(layers, answer, epsilon.shape, channel_axis)
        variant = self._base.variant
        variant = variant._replace(activations=tuple(sorted({*variant.activations, layer})))
        base = replace(self._base, variant=variant)
        gradients = yield from self._steepest(base, epsilon, [layer], result)
        heat = grad_cam.heat_of(answer[layer], gradients[layer], channel_axis, pooled=not has_place)
        behind, yolo_spec = self._survey.behind(layer), self._card.yolo
        is_grid = False
        if yolo_spec and yolo_spec.output == self._output:
            is_grid = heat.shape[1:] == (
                epsilon.shape[1:3] if yolo_spec.channels_last else epsilon.shape[2:]
            )
        # Training ties each cell of a detector's grid to its own part of the picture.
        source = None if is_grid else layer
        spread = {
            name: grad_cam.spread(
                heat, source, spec, base.feeds, self._survey, self._card, fading=has_place
            )
            for name, spec in self._specs.items()
            if name in behind
        }
        if found := {name: array for name, array in spread.items() if array is not None}:
            return found
        raise InputError(
            f"the layer {quoted(layer)} has shape {list(answer[layer].shape)}, which cannot be "
            f"laid over the input {listed(spread)}; name another as layer, or use another method"
        )

    def _integrated(
        self, epsilon: Array, apart: bool, result: Explanation
    ) -> Runs[dict[str, Array]]:
        base, moving = self._gated()
        ends = {name: base.feeds[name] for name in moving}
        starts = {name: np.broadcast_to(x.dtype.type(0), x.shape) for name, x in ends.items()}
        starts |= self._baselines(moving, result)
        parts: list[Any] = [slice(n, n + 1) for n in range(len(epsilon))] if apart else [...]
        width = 1
        if apart:
            size = sum(x[0].nbytes for x in (*base.feeds.values(), epsilon))
            room = min(_RUN_BYTES, int(self._engine.limits.max_run_bytes) // _GROWTH)
            width = max(1, min(room // size, self._card.max_batch_size))
        found = {
            name: np.zeros(x.shape, np.result_type(x, np.float32)) for name, x in starts.items()
        }
        result.completeness = []
        for part in parts:
            feeds, own = ({name: x[part] for name, x in xs.items()} for xs in (base.feeds, starts))
            path = Path(base, feeds, own, epsilon[part], width)
            totals, check = yield from integrated(path, int(self._question.steps or DEFAULT_STEPS))
            result.completeness.append(check)
            for name, total in totals.items():
                found[name][part] = total
        return self._by_input(found)

    def _steepest(
        self, base: "RunRequest", epsilon: Array, wrt: Sequence[str], result: Explanation
    ) -> Runs[Prediction]:
        """The gradient of the target, or of its log-odds if it is a probability."""
        at = self._output
        if at in self._survey.probabilities or self._is_box_probability(epsilon):
            at, result.score = ODDS + at, "log_odds"
            base = replace(base, variant=base.variant._replace(probe=base.variant.probe or ()))
        return (yield from backward(base, base.feeds, at, epsilon, wrt))

    def _is_box_probability(self, epsilon: Array) -> bool:
        spec, output = self._card.yolo, self._output
        if not (spec and spec.output == output and output in self._survey.partly_probabilities):
            return False
        return not targets.holds_box_size(epsilon, spec)

    def _gated(self) -> tuple["RunRequest", list[str]]:
        """The request with every gate open, and the feeds that have gradients."""
        base, tokens = self._base, self._survey.tokens
        moving = [GATE + name for name in tokens] + [
            name
            for name, spec in self._specs.items()
            if spec.vocabulary is None and np.dtype(spec.dtype).kind == "f"
        ]
        if not moving:
            raise InputError(
                f"the input {listed(self._specs)} holds whole numbers that no embedding looks up, "
                "so it has no gradient; only grad_cam needs none"
            )
        feeds = base.feeds | {TOKENS + name: base.feeds[name] for name in tokens}
        feeds |= {GATE + name: np.ones(feeds[name].shape, np.float32) for name in tokens}
        variant = base.variant._replace(probe=tokens or None)
        return replace(base, variant=variant, feeds=feeds), moving

    def _by_input(self, found: Mapping[str, Array]) -> dict[str, Array]:
        """An input may hold tokens in some columns and measurements in the others."""
        parts = {
            name: [found[x] for x in (name, GATE + name) if x in found] for name in self._specs
        }
        return {name: np.asarray(sum(arrays)) for name, arrays in parts.items() if arrays}

    def _baselines(self, moving: Sequence[str], result: Explanation) -> dict[str, Array]:
        """The caller's, or else for a box its image's background."""
        feeds, smooth = self._base.feeds, [name for name in moving if name in self._specs]
        if self._question.baseline is not None:
            sent = {name: self._shape_sent(name) for name in smooth}
            return baselines.given(self._question.baseline, sent, feeds)
        name, spec = next(iter(self._specs.items()))
        form = grad_cam.unfolded(spec, feeds[name].shape, 4, self._card)
        boxes = [target["box"] for target in result.targets if "box" in target]
        if not (form and name in smooth and len(boxes) == form[0]):
            return {}
        channels_last = grad_cam.is_channels_last(spec, form, self._card)
        images = baselines.backgrounds(
            feeds[name].reshape(form), self._frames, boxes, channels_last
        )
        return {name: images.reshape(feeds[name].shape)}

    def _shape_sent(self, name: str) -> tuple[int, ...]:
        return np.shape(self._inputs[name] if isinstance(self._inputs, Mapping) else self._inputs)

    def _time_axis(self, name: str, array: Array) -> int | None:
        is_text = (
            name in self._survey.tokens and array.ndim == 2 and not self._card.signature.layers
        )
        return 1 if is_text else self._specs[name].time_axis


def _shares(attributions: Array, time_axis: int) -> Array:
    """[N, T]: each step's part of a row's absolute attribution."""
    others = tuple(axis for axis in range(1, attributions.ndim) if axis != time_axis)
    sizes = np.abs(attributions).sum(axis=others)
    totals = sizes.sum(axis=1, keepdims=True)
    shares: Array = sizes / np.where(totals == 0, 1, totals)
    return shares
