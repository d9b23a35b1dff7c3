"""Runs requests on a graph source, with a session for each variant in use."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ndserve.core.card import FREE, Card
from ndserve.core.errors import ModelError, TooLarge, Unavailable
from ndserve.core.limits import OFFLINE_LIMITS, Limits
from ndserve.core.results import Prediction
from ndserve.core.source import STATE_OUT, Array, Graph, GraphSource, Variant
from ndserve.core.text import IDS, MASK
from ndserve.runtime import memory, placement, warm_up
from ndserve.runtime.arena import ModelArenas
from ndserve.runtime.cores import count_threads
from ndserve.runtime.devices import Device, choose_device, parse_gpu
from ndserve.runtime.requests import RequestMaker, RunRequest, States, make_state_feeds
from ndserve.runtime.session import BackwardSession, Session, Stop
from ndserve.runtime.token_batches import TokenBudget, find_paddable, pad_tokens
from ndserve.transforms.optimizations import optimize

# Each variant has its own graph and threads, so only so many are kept beside the plain one.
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
        allowance: memory.MemoryAllowance,
    ) -> None:
        self.name = name
        self.version = version
        # The revision tells apart the files that have been served under one version.
        self.revision = revision
        self.limits = limits
        self.device = choose_device(device)
        self.card = card
        self.steady = card.signature.steady
        self.source = source
        self._device = Device(parse_gpu(self.device), card.tf32)
        self.offered = dict.fromkeys(x for x in source.activations if x not in source.private)
        self._requests = RequestMaker(
            card.signature, self.offered, limits, None, card.added_outputs
        )
        self._states = States(version, revision, limits)
        self.cpu_layers: set[str] = set()
        self._buckets: list[int] = []
        self._sessions: dict[Variant, Session] = {}
        self._arenas, self._building = ModelArenas(limits), threading.Lock()
        self.optimizations: tuple[str, ...] = ()
        self.optimization_bytes = 0
        self._allowance = allowance
        self._start()
        self.token_budget = self._make_token_budget()

    @property
    def batching(self) -> bool:
        """Whether plain requests may share a run."""
        return self.can_batch(_PLAIN)

    @property
    def resident_bytes(self) -> int:
        """An estimate of its sessions and its weights, without any run."""
        sessions = list(self._sessions.values())
        read = self._stored_bytes if any(session.shares_weights for session in sessions) else 0
        return self._held_bytes + read + sum(session.resident_bytes for session in sessions)

    def explain_lack_of_batching(self) -> str | None:
        if self.batching:
            return None
        if self.card.batching is False:
            return "the setting batching is false"
        return self._sessions[_PLAIN].row_mixing or "a layer mixes rows, or the batch is fixed"

    def is_built(self, variant: Variant) -> bool:
        return variant in self._sessions

    def build(self, variant: Variant) -> None:
        """A run would do this too, but would keep the runs behind it waiting."""
        self._get_session(variant)
        self._allowance.note_growth()

    def close(self) -> None:
        """Free the sessions now, whoever still refers to the engine. It cannot run afterwards."""
        with self._building:
            self._sessions = {}

    def can_batch(self, variant: Variant) -> bool:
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

    def make_request(
        self,
        inputs: Any,
        outputs: Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> RunRequest:
        """Check names, types and shapes against the card. It is quick, and builds nothing."""
        arrays = None if state is None else self._states.read(state)
        return self._requests.make(inputs, outputs, arrays)

    def run(self, requests: Sequence[RunRequest], stop: Stop | None = None) -> list[Prediction]:
        """Run requests that differ only in their rows. A variant is built on its first use."""
        first = requests[0]
        feeds, states = [request.feeds for request in requests], []
        if first.optional_feeds:
            [alone] = feeds
            feeds = [alone | first.optional_feeds]
        if first.state is not None:
            check = self._get_session(first.variant).check
            feeds = [r.feeds | make_state_feeds(r.state or {}, check(r.feeds)) for r in requests]
            states = list(check(first.feeds))
        if first.tokens and self.card.text and len(feeds) > 1:
            length = max([item[IDS].shape[1] for item in feeds])
            feeds = [pad_tokens(item, length, self.card.text.pad_id) for item in feeds]
        joined = feeds[0]
        if len(feeds) > 1:
            joined = {name: np.concatenate([item[name] for item in feeds]) for name in joined}
        results = self.run_feeds(first, joined, stop, states)
        if len(requests) == 1:
            return [self._make_prediction(first, results, states)]

        predictions, start = [], 0
        for request in requests:
            rows = slice(start, start := start + request.rows)
            predictions.append(self._make_prediction(request, [y[rows] for y in results], states))
        _require_rows(results, start)
        return predictions

    def run_feeds(
        self,
        request: RunRequest,
        feeds: dict[str, Array],
        stop: Stop | None,
        states: Sequence[str] = (),
    ) -> list[Array]:
        """Run `feeds` in place of the request's own. Give its outputs in order, then the states."""
        session = self._get_session(request.variant)
        values = [session.outputs[name] for name in request.outputs]
        if states:
            values += [STATE_OUT + name for name in states]
        if request.part:
            # An error about the shapes has to name those that the caller sent.
            with suppress(TooLarge):
                session.check(request.part.whole)
        session.check(feeds)
        if self._buckets and self._may_pad(request):
            rows = len(next(iter(feeds.values())))
            if (bucket := warm_up.round_up(rows, self._buckets)) > rows:
                # Padding must not be what puts a request over the limit.
                with suppress(TooLarge):
                    padded = warm_up.pad_rows(feeds, bucket)
                    session.check(padded)
                    results = _run_session(session, request, values, padded, stop)
                    _require_rows(results, bucket)
                    return [y[:rows] for y in results]
        return _run_session(session, request, values, feeds, stop)

    def _may_pad(self, request: RunRequest) -> bool:
        is_plain = not (request.optional_feeds or request.variant.backward or request.tokens)
        return is_plain and request.rows > 0 and self.can_batch(request.variant)

    def _make_prediction(
        self, request: RunRequest, results: list[Array], states: list[str]
    ) -> Prediction:
        prediction = Prediction(zip(request.outputs, results, strict=False))
        if request.state is not None:
            arrays = zip(states, results[len(request.outputs) :], strict=True)
            prediction.state = self._states.stamp(dict(arrays))
        if request.single_step:
            time_axes = self._get_session(request.variant).time_axes
            for name in prediction.keys() & time_axes.keys():
                prediction[name] = prediction[name].squeeze(time_axes[name])
        return prediction

    def _get_session(self, variant: Variant) -> Session:
        if session := self._sessions.get(variant):
            return session
        with self._building:
            if not self._sessions:
                raise Unavailable("the model has been unloaded")
            session = self._sessions.get(variant) or self._open_session(variant)
            others = [key for key in self._sessions if key not in (_PLAIN, variant)]
            kept = [_PLAIN, *others[1 - _MOST_VARIANTS :]]
            self._sessions = {key: self._sessions[key] for key in kept} | {variant: session}
            return session

    def _start(self) -> None:
        """Serve the plain graph with its rewrites, if it passes its trial run with them."""
        graph = self.source.graph(Variant(cuda=self._device.gpu is not None))
        # The owner's weights are held in memory, or else stored on a disk.
        self._held_bytes = memory.count_held_bytes(graph)
        self._stored_bytes = memory.count_weight_bytes(graph) - self._held_bytes
        if self.card.optimize and self._device.gpu is None:
            rewritten, names = optimize(
                graph, warm_up.guess_usual_shapes(self.card), self._allowance.most_added_bytes
            )
            # onnxruntime trusts ONNX's inferred sizes, which are wrong after some pools.
            with suppress(ModelError):
                if names and self._try_graph(rewritten):
                    self.optimizations, self.optimization_bytes = names, rewritten.added_bytes
                    self._held_bytes = memory.count_held_bytes(graph, rewritten)
                    return
        self._try_graph(graph)

    def _open_session(self, variant: Variant) -> Session:
        variant = variant._replace(cuda=self._device.gpu is not None)
        source = variant.transform(self.source) if variant.transform else self.source
        if variant.backward:
            from ndserve.transforms.gradients.backward import build_backward_graph

            graph = build_backward_graph(source, variant, variant.backward)
            return BackwardSession(graph, self._device, self._arenas)
        return self._open_graph(source.graph(variant), shares_weights=True)

    def _open_graph(self, graph: Graph, *, shares_weights: bool = False) -> Session:
        session = Session(graph, self._device, self._arenas, shares_weights=shares_weights)
        layers = [layer.name for layer in self.card.signature.layers]
        self.cpu_layers = self.cpu_layers | placement.find_layers(session.cpu_nodes, layers)
        return session

    def _try_graph(self, graph: Graph) -> bool:
        self._allowance.prepare_for(graph)
        self._sessions = {_PLAIN: self._open_graph(graph)}
        return self._warm_up()

    def _warm_up(self) -> bool:
        """Tell whether any example ran."""
        # An example is the model's own, so the limits on a caller's rows and steps do not bind it.
        requests = RequestMaker(self.card.signature, (), OFFLINE_LIMITS)

        def predict(inputs: dict[str, Array], stop: Stop) -> Prediction:
            request = requests.make(inputs, None, None)
            request.is_callers = False
            return self.run([request], stop)[0]

        tried = warm_up.add_examples(self.card, predict)
        self.card = tried or self.card
        if self._device.gpu is not None and self.batching:
            self._buckets = warm_up.warm_buckets(self.card, predict)
        return tried is not None

    def _make_token_budget(self) -> TokenBudget:
        card, paddable = self.card, list[str]()
        if card.text and self.batching and MASK in card.inputs:
            names = [*card.outputs, *card.added_outputs]

            def run(feeds: dict[str, Array]) -> Prediction:
                return self.run([RunRequest(_PLAIN, feeds, tuple(names), is_callers=False)])[0]

            paddable = find_paddable(card, run)
        threads = count_threads() if self._device.gpu is None else None
        return TokenBudget.of_device(threads, card.max_batch_size if self.batching else 1, paddable)


def _run_session(
    session: Session,
    request: RunRequest,
    values: Sequence[str],
    feeds: Mapping[str, Array],
    stop: Stop | None,
) -> list[Array]:
    if not request.is_callers:
        return session.run(values, feeds, stop)
    return session.run_checked(values, feeds, stop, request.part.start if request.part else 0)


def _require_rows(results: list[Array], rows: int) -> None:
    if any(y.shape[:1] != (rows,) for y in results):
        raise ModelError("an output does not have one row for each row of the input")
