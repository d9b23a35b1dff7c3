"""What the methods know of one request, and the runs that they share."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError, listed
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import Explanation, Prediction
from ndserve.core.source import EPSILON, Array, Backward
from ndserve.processing.pictures.geometry import Frame
from ndserve.processing.pictures.preparation import find_frame
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.tasks.backward import is_continuous
from ndserve.tasks.detect import make_decoder
from ndserve.tasks.explain.graph_facts import get_facts
from ndserve.tasks.inputs import Inputs, make_gradient_request
from ndserve.transforms.probes import GATE, ODDS, TOKENS, Probes

T = TypeVar("T")
# Such a generator yields requests, is sent their predictions, and returns a T.
Runs = Generator[RunRequest, Prediction, T]


class ExplainContext:
    """`inputs` have their batch axis. A method notes in `result` what it chose and measured."""

    def __init__(self, engine: Engine, inputs: Inputs, options: ExplainOptions) -> None:
        self.engine, self.card, self.inputs, self.options = engine, engine.card, inputs, options
        self.output = options.output or _choose_output(self.card, options.target)
        # The caller's thresholds are checked only where they choose a box.
        self.decoder = None
        if self.output in self.card.outputs and self.card.outputs[self.output].kind == "boxes":
            self.decoder = make_decoder(engine)
        wanted = self.decoder.spec.outputs if self.decoder else [self.output]
        self.request = make_gradient_request(engine, inputs, wanted)
        self.facts = get_facts(engine.source, self.request.variant.alternative)
        self.specs = {spec.name: spec for spec in self.facts.signature.required_inputs}
        self.result = Explanation()

    @cached_property
    def frames(self) -> Sequence[Frame]:
        return self.inputs.frames or [find_frame(self.card, self.request.feeds)]

    def compute_target_gradient(
        self, request: RunRequest, epsilon: Array, wrt: Sequence[str]
    ) -> Runs[Prediction]:
        """Take the gradient of the target, or of its log-odds if it is a probability."""
        at, variant = self.output, request.variant
        if at in self.facts.probabilities or (
            at in self.facts.partly_probabilities
            and self.decoder
            and self.decoder.is_probability(epsilon)
        ):
            at, self.result.score = ODDS + at, "log_odds"
            variant = variant._replace(transform=variant.transform or Probes())
        return (yield make_backward_request(replace(request, variant=variant), at, epsilon, wrt))

    def open_gates(self) -> tuple[RunRequest, list[str]]:
        """Give the request with a gate of 1 on each token, and the feeds that have gradients."""
        request, tokens = self.request, self.facts.tokens
        wrt = [GATE + name for name in tokens]
        wrt += [name for name, spec in self.specs.items() if is_continuous(spec)]
        if not wrt:
            raise InputError(
                f"the input {listed(self.specs)} holds whole numbers that no embedding looks up, "
                "so it has no gradient; only grad_cam needs none"
            )
        feeds = request.feeds | {TOKENS + name: request.feeds[name] for name in tokens}
        feeds |= {GATE + name: np.ones(feeds[name].shape, np.float32) for name in tokens}
        variant = request.variant._replace(transform=Probes(tokens) if tokens else None)
        return replace(request, variant=variant, feeds=feeds), wrt

    def sum_by_input(self, found: Mapping[str, Array]) -> dict[str, Array]:
        """An input may hold tokens in some columns and measurements in the others."""
        parts = {name: [found[x] for x in (name, GATE + name) if x in found] for name in self.specs}
        return {name: np.asarray(sum(arrays)) for name, arrays in parts.items() if arrays}


def make_backward_request(
    forward: RunRequest, at: str, epsilon: Array, wrt: Sequence[str]
) -> RunRequest:
    backward = Backward(((at, epsilon.dtype.name),), tuple(sorted(wrt)), batch_statistics=False)
    variant = forward.variant._replace(fused=False, backward=backward)
    feeds = forward.feeds | {EPSILON + at: epsilon}
    return replace(forward, variant=variant, feeds=feeds, outputs=tuple(wrt))


def _choose_output(card: Card, target: str | None) -> str:
    """Take the one with boxes, or the one that a label belongs to, or else the first of floats."""
    outputs, labels = card.signature.outputs, card.labels or ()
    boxes = [x for x in outputs if card.outputs[x.name].kind == "boxes"]
    labelled = [x for x in outputs if target in labels and len(labels) in x.shape[1:]]
    return (boxes or labelled or [x for x in outputs if is_continuous(x)] or outputs)[0].name
