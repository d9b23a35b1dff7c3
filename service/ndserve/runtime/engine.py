"""Runs requests on a graph source, with a session for each variant in use."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ndserve.core.card import FREE, Card, Shape
from ndserve.core.errors import InputError, ModelError, TooLarge, quoted
from ndserve.core.limits import OFFLINE_LIMITS, Limits
from ndserve.core.results import Prediction as Prediction
from ndserve.core.source import STATE_OUT, Array, GraphSource, Variant
from ndserve.processing.boxes import yolo_v2
from ndserve.processing.pictures import preparation
from ndserve.runtime import buckets, placement, warm_up
from ndserve.runtime.backward import BackwardRequestMaker, BackwardSession
from ndserve.runtime.devices import Device, choose_device, gpu_of
from ndserve.runtime.requests import RequestMaker, RunRequest, refuse_raw_pixels
from ndserve.runtime.session import Session, Stop
from ndserve.runtime.state import States, state_feeds
from ndserve.tasks.metadata import describe

# A variant holds its own copy of the weights, so only so many are kept beside the plain one.
_MOST_VARIANTS = 6
_PLAIN = Variant()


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
        self.steady = card.signature.steady
        self.source = source
        self._device = Device(gpu_of(self.device), card.tf32)
        self.offered = dict.fromkeys(x for x in source.activations if x not in source.private)
        self._requests = RequestMaker(card.signature, self.offered, limits)
        self._check_pixels = card.pixel_limit and partial(refuse_raw_pixels, card.pixel_limit)
        self._backward_requests = BackwardRequestMaker(card.signature, source.activations, limits)
        self._states = States(version, revision, limits)
        self._cpu_layers: set[str] = set()
        self._buckets: list[int] = []
        self._sessions = {_PLAIN: self._session(_PLAIN)}
        self._building = threading.Lock()
        self._warm_up()

    def metadata(self) -> dict[str, Any]:
        return describe(
            self.card,
            self.batches(_PLAIN),
            name=self.name,
            version=self.version,
            revision=self.revision,
            device=self.device,
            cpu_layers=sorted(self._cpu_layers),
        )

    def is_built(self, variant: Variant) -> bool:
        return variant in self._sessions

    def batches(self, variant: Variant) -> bool:
        """Whether requests for a variant may share a run. One not yet built may not."""
        session = self._sessions.get(variant)
        if session is None or self.card.batching is None:
            return session is not None and session.independent_rows
        if variant.backward or variant.activations or variant.masks:
            # The owner's word is about the plain outputs. An inner value, a gradient or a mask's
            # way through the layers may mix rows all the same.
            return self.card.batching and session.independent_rows
        free = all(spec.shape[:1] == (FREE,) for spec in self.card.signature.required_inputs)
        return self.card.batching and free

    def request(
        self,
        inputs: Any,
        outputs: Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> RunRequest:
        """Check names, types and shapes against the card. It is quick, and builds nothing."""
        arrays = None if state is None else self._states.arrays(state)
        request = self._requests.make(inputs, outputs, arrays)
        if self._check_pixels:
            self._check_pixels(request.feeds)
            request.recheck = self._check_pixels
        return request

    def backward_request(
        self,
        inputs: Any,
        epsilons: Any,
        wrt: Sequence[str] | None = None,
        batch_statistics: bool = False,
    ) -> RunRequest:
        """As `request`, for an answer that holds gradients. Its run checks the epsilons' shapes."""
        forward = self.request(inputs)
        forward.refuse_optional_feeds()
        return self._backward_requests.make(forward, inputs, epsilons, wrt, batch_statistics)

    def picture(self, data: bytes) -> tuple[Array, preparation.Frame]:
        if self.card.image is None:
            raise InputError(self.card.image_refusal)
        array, frame = preparation.prepare(data, self.card.image, self.limits)
        [spec] = self.card.signature.required_inputs
        array = array if np.dtype(spec.dtype).kind == "f" else np.rint(array)
        return array.reshape(1, -1) if len(spec.shape) == 2 else array, frame

    def detection(
        self, inputs: Any, threshold: float, iou: float, frames: Sequence[preparation.Frame] = ()
    ) -> tuple[RunRequest, Callable[[Prediction], list[list[yolo_v2.Detection]]]]:
        """The request for a picture or for arrays, and what turns its answer into boxes.

        `frames` are those of an array that was made from pictures, one for each row.
        """
        spec = self.card.yolo
        if spec is None:
            raise InputError(
                f"{quoted(self.name)} is not a YOLO detector, so use predict; "
                "an ONNX detector needs a [yolo] section in model.toml"
            )
        yolo_v2.check_thresholds(threshold, iou)
        if isinstance(inputs, bytes):
            inputs, frame = self.picture(inputs)
            frames = [frame]
        request = self.request(inputs, [spec.output])
        known = frames or [self.frame_of(request, spec.channels_last)]
        return request, lambda answer: yolo_v2.decode(
            answer[spec.output], spec, known, self.card.labels, threshold, iou, self.limits
        )

    def run(self, requests: Sequence[RunRequest], stop: Stop | None = None) -> list[Prediction]:
        """Run requests that differ only in their rows. A variant is built on its first use."""
        first = requests[0]
        session = self._sessions.get(first.variant) or self._build(first.variant)
        values = [session.outputs[name] for name in first.outputs]
        run = session.run_checked if first.is_callers else session.run
        if first.optional_feeds or (
            len(requests) == 1 and first.state is None and not self._buckets
        ):
            [alone] = requests
            fed = alone.feeds | alone.optional_feeds if alone.optional_feeds else alone.feeds
            session.check(fed)
            return [self._prediction(session, alone, run(values, fed, stop), [])]
        feeds = [request.feeds for request in requests]
        states: list[str] = []
        if first.state is not None:
            feeds = [r.feeds | state_feeds(r.state or {}, session.check(r.feeds)) for r in requests]
            states = list(session.check(first.feeds))
            values += [STATE_OUT + name for name in states]
        joined = feeds[0]
        if len(feeds) > 1:
            joined = {name: np.concatenate([item[name] for item in feeds]) for name in joined}
        session.check(joined)
        if self._buckets and first.rows and self._pads(first.variant):
            results = self._run_padded(session, partial(run, values, stop=stop), joined)
        else:
            results = run(values, joined, stop)
        if len(requests) == 1:
            return [self._prediction(session, first, results, states)]

        predictions, start = [], 0
        for request in requests:
            rows = slice(start, start := start + request.rows)
            predictions.append(
                self._prediction(session, request, [y[rows] for y in results], states)
            )
        _require_rows(results, start)
        return predictions

    def _pads(self, variant: Variant) -> bool:
        return variant.backward is None and self.batches(variant)

    def _run_padded(
        self,
        session: Session,
        run: Callable[[dict[str, Array]], list[Array]],
        feeds: dict[str, Array],
    ) -> list[Array]:
        rows = len(next(iter(feeds.values())))
        bucket = buckets.bucket_of(rows, self._buckets)
        if bucket > rows:
            # Padding must not be what puts a request over the limit.
            with suppress(TooLarge):
                padded = buckets.padded(feeds, bucket)
                session.check(padded)
                results = run(padded)
                _require_rows(results, bucket)
                return [y[:rows] for y in results]
        return run(feeds)

    def _prediction(
        self, session: Session, request: RunRequest, results: list[Array], states: list[str]
    ) -> Prediction:
        prediction = Prediction(zip(request.outputs, results, strict=False))
        if request.state is not None:
            arrays = zip(states, results[len(request.outputs) :], strict=True)
            prediction.state = self._states.stamped(dict(arrays))
        if request.single_step:
            for name in prediction.keys() & session.time_axes.keys():
                prediction[name] = prediction[name].squeeze(session.time_axes[name])
        if request.answer_shapes:
            for name, shape in request.answer_shapes.items():
                prediction[name] = prediction[name].reshape(shape)
        return prediction

    def _build(self, variant: Variant) -> Session:
        with self._building:
            session = self._sessions.get(variant) or self._session(variant)
            others = [key for key in self._sessions if key not in (_PLAIN, variant)]
            kept = [_PLAIN, *others[1 - _MOST_VARIANTS :]]
            self._sessions = {key: self._sessions[key] for key in kept} | {variant: session}
            return session

    def _session(self, variant: Variant) -> Session:
        variant = variant._replace(cuda=self._device.gpu is not None)
        source = self.source
        if variant.probe is not None:
            from ndserve.transforms.probes import Probed

            source = Probed(source)
        if variant.backward:
            from ndserve.transforms.gradients.backward import build_backward_graph

            graph = build_backward_graph(source, variant, variant.backward)
            return BackwardSession(graph, self._device, self.limits)
        session = Session(source.graph(variant), self._device, self.limits)
        layers = [layer.name for layer in self.card.signature.layers]
        self._cpu_layers = self._cpu_layers | placement.owners(session.cpu_nodes, layers)
        return session

    def frame_of(self, request: RunRequest, channels_last: bool) -> preparation.Frame:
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
        return preparation.Frame(width, height)

    def _warm_up(self) -> None:
        # An example is the model's own, so the limits on a caller's rows and steps do not bind it.
        requests = RequestMaker(self.card.signature, (), OFFLINE_LIMITS)

        def predict(inputs: dict[str, Array], stop: Stop) -> Prediction:
            request = requests.make(inputs, None, None)
            request.is_callers = False
            return self.run([request], stop)[0]

        self.card = warm_up.with_examples(self.card, predict)
        if self._device.gpu is not None and self.batches(_PLAIN):
            self._buckets = warm_up.warmed_buckets(self.card, predict)


def _require_rows(results: list[Array], rows: int) -> None:
    if any(y.shape[:1] != (rows,) for y in results):
        raise ModelError("an output does not have one row for each row of the input")
