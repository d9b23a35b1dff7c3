"""Runs requests on a graph source, with a session for each variant in use."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ndserve.card import FREE, Card, Shape, TensorSpec
from ndserve.errors import InputError, ModelError, StateConflict, listed, quoted
from ndserve.limits import Limits
from ndserve.runtime.devices import choose_device
from ndserve.runtime.metadata import describe
from ndserve.runtime.requests import Request, RequestMaker, as_numbers
from ndserve.runtime.session import Session, Stop
from ndserve.source import STATE_IN, STATE_OUT, Array, GraphSource, Variant
from ndserve.vision import images, yolo

# A variant holds its own copy of the weights, so only so many are kept beside the plain one.
_MOST_VARIANTS = 6
_TRIAL_SIZES = (8, 1, 32, 224, 416)
_LARGEST_TRIAL = 1 << 26
_PLAIN = Variant()


class Prediction(dict[str, Array]):
    """Outputs by name. Where state was sent, `state` continues the sequence."""

    state: dict[str, Any] | None = None


class Engine:
    def __init__(
        self,
        source: GraphSource,
        card: Card,
        *,
        name: str,
        version: str,
        revision: str | None,
        device: str,
        limits: Limits,
    ) -> None:
        self.name = name
        self.version = version
        # Tells apart the files that have been served under one version.
        self.revision = revision
        self.limits = limits
        self.device = choose_device(device)
        self.card = card
        self._source = source
        self._requests = RequestMaker(card.signature, source.activations)
        self._sessions = {_PLAIN: Session(source.graph(_PLAIN), self.device)}
        self._building = threading.Lock()
        self._warm_up()

    def metadata(self) -> dict[str, Any]:
        return describe(self.card, self.name, self.version, self.device, self.batches(_PLAIN))

    def is_built(self, variant: Variant) -> bool:
        return variant in self._sessions

    def batches(self, variant: Variant) -> bool:
        """Whether requests for a variant may share a run. One not yet built may not."""
        session = self._sessions.get(variant)
        if session is None or self.card.batching is None:
            return session is not None and session.independent_rows
        free = all(spec.shape[:1] == (FREE,) for spec in self.card.signature.inputs)
        return self.card.batching and free

    def request(
        self,
        inputs: Any,
        outputs: Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> Request:
        """Check names, types and shapes against the card. It is quick, and builds nothing."""
        return self._requests.make(inputs, outputs, None if state is None else self._arrays(state))

    def picture(self, data: bytes) -> tuple[Array, images.Frame]:
        if self.card.image is None:
            raise InputError(self.card.image_refusal)
        array, frame = images.prepare(data, self.card.image)
        [spec] = self.card.signature.required_inputs
        array = array if np.dtype(spec.dtype).kind == "f" else np.rint(array)
        return array.reshape(1, -1) if len(spec.shape) == 2 else array, frame

    def detection(
        self, inputs: Any, threshold: float, iou: float
    ) -> tuple[Request, Callable[[Prediction], list[list[yolo.Detection]]]]:
        """The request for a picture or for arrays, and what turns its answer into boxes."""
        spec = self.card.yolo
        if spec is None:
            raise InputError(
                f"{quoted(self.name)} is not a YOLO detector, so use predict; "
                "an ONNX detector needs a [yolo] section in model.toml"
            )
        yolo.check_thresholds(threshold, iou)
        inputs, frame = self.picture(inputs) if isinstance(inputs, bytes) else (inputs, None)
        request = self.request(inputs, [spec.output])
        known = frame or self._frame_of(request, spec.channels_last)
        return request, lambda answer: yolo.decode(
            answer[spec.output], spec, known, self.card.labels, threshold, iou
        )

    def run(self, requests: Sequence[Request], stop: Stop | None = None) -> list[Prediction]:
        """Run requests that differ only in their rows. A variant is built on its first use."""
        first = requests[0]
        session = self._sessions.get(first.variant) or self._build(first.variant)
        values = [session.outputs[name] for name in first.outputs]
        feeds = [request.feeds for request in requests]
        states: list[str] = []
        if first.state is not None:
            feeds = [self._with_state(session, request) for request in requests]
            states = list(session.check(first.feeds))
            values += [STATE_OUT + name for name in states]
        joined = feeds[0]
        if len(feeds) > 1:
            joined = {name: np.concatenate([item[name] for item in feeds]) for name in joined}
        session.check(joined)
        results = session.run(values, joined, stop)
        if len(requests) == 1:
            return [self._prediction(session, first, results, states)]

        predictions, start = [], 0
        for request in requests:
            rows = slice(start, start := start + request.rows)
            predictions.append(
                self._prediction(session, request, [y[rows] for y in results], states)
            )
        if any(y.shape[:1] != (start,) for y in results):
            raise ModelError("an output does not have one row for each row of the input")
        return predictions

    def _prediction(
        self, session: Session, request: Request, results: list[Array], states: list[str]
    ) -> Prediction:
        prediction = Prediction(zip(request.outputs, results, strict=False))
        if request.state is not None:
            arrays = zip(states, results[len(request.outputs) :], strict=True)
            prediction.state = {"version": self.version, **dict(arrays)}
        if request.single_step:
            for name in prediction.keys() & session.time_axes.keys():
                prediction[name] = prediction[name].squeeze(session.time_axes[name])
        return prediction

    def _build(self, variant: Variant) -> Session:
        with self._building:
            session = self._sessions.get(variant) or Session(
                self._source.graph(variant), self.device
            )
            others = [key for key in self._sessions if key not in (_PLAIN, variant)]
            kept = [_PLAIN, *others[1 - _MOST_VARIANTS :]]
            self._sessions = {key: self._sessions[key] for key in kept} | {variant: session}
            return session

    def _arrays(self, state: Mapping[str, Any]) -> dict[str, Array]:
        if not state:
            return {}
        version = state.get("version")
        if not isinstance(version, str) or len(state) < 2:
            raise InputError("expected state to be {} or the map that the last answer gave")
        if version != self.version:
            raise StateConflict(
                f"this state is from version {quoted(version)} and the model is version "
                f"{self.version!r}; ask for that version, or start again with empty state"
            )
        return {
            name: as_numbers(f"state {quoted(name)}", value, "float32")
            for name, value in state.items()
            if name != "version"
        }

    @staticmethod
    def _with_state(session: Session, request: Request) -> dict[str, Array]:
        shapes = session.check(request.feeds)
        state = request.state or {
            name: np.zeros(shape, np.float32) for name, shape in shapes.items()
        }
        if state.keys() != shapes.keys():
            raise InputError(f"the state has {listed(state)}; expected {listed(shapes)}")
        for name, shape in shapes.items():
            if state[name].shape != shape:
                raise InputError(
                    f"state {name!r} has shape {list(state[name].shape)}; expected {list(shape)}, "
                    "since a sequence keeps its number of rows"
                )
        return request.feeds | {STATE_IN + name: array for name, array in state.items()}

    def _frame_of(self, request: Request, channels_last: bool) -> images.Frame:
        spec = self.card.signature.inputs[0]
        shape: Shape | None = next(
            (form for form in (request.feeds[spec.name].shape, *spec.forms) if len(form) == 4), None
        )
        if image := self.card.image:
            shape, channels_last = shape or image.shape, image.channels_last
        elif shape and (shape[1] in (1, 3)) != (shape[3] in (1, 3)):
            channels_last = shape[3] in (1, 3)
        if shape is None:
            raise InputError("the input is not an image, so boxes have no pixels; set [image]")
        height, width = shape[1:3] if channels_last else shape[2:]
        return images.Frame(width, height)

    def _warm_up(self) -> None:
        """Run once, so that the first caller does not wait, and record shapes that really ran."""
        signature = self.card.signature
        stated = all(spec.example_shape for spec in signature.inputs)
        for size in _TRIAL_SIZES:
            shapes = {spec.name: self._trial_shape(spec, size) for spec in signature.inputs}
            if not stated and sum(np.prod(shape) for shape in shapes.values()) > _LARGEST_TRIAL:
                continue
            zeros = {s.name: np.zeros(shapes[s.name], s.dtype) for s in signature.required_inputs}
            try:
                [answer] = self.run([self.request(zeros)])
            except InputError as error:
                if stated:
                    raise ModelError(f"the model does not run: {error}") from None
                continue
            inputs = tuple(replace(s, example_shape=shapes[s.name]) for s in signature.inputs)
            outputs = tuple(_as_seen(spec, answer[spec.name].shape) for spec in signature.outputs)
            self.card = replace(
                self.card, signature=replace(signature, inputs=inputs, outputs=outputs)
            )
            return

    def _trial_shape(self, spec: TensorSpec, size: int) -> Shape:
        fallback = spec.example_shape or (1, *[size] * (len(spec.shape) - 1))
        if self.card.image and len(spec.shape) == 4:
            fallback = self.card.image.shape
        return tuple(b if a == FREE else a for a, b in zip(spec.shape, fallback, strict=False))


def _as_seen(spec: TensorSpec, shape: Shape) -> TensorSpec:
    """An ONNX file need not declare an output's rank."""
    declared = spec.shape if len(spec.shape) == len(shape) else (FREE,) * len(shape)
    return replace(spec, shape=declared, example_shape=shape)
