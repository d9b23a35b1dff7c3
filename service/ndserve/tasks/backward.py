"""Gives the gradients of sum(epsilon * output)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndserve.core.card import TensorSpec
from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.results import Prediction
from ndserve.core.source import EPSILON, Array, Backward
from ndserve.runtime.requests import RunRequest, to_numbers
from ndserve.tasks.inputs import Inputs, make_gradient_request
from ndserve.tasks.task import Task


@dataclass
class Backpropagate(Task[dict[str, Array]]):
    # Gradients can reveal the weights.
    permission = "admin"

    epsilons: Any
    wrt: Sequence[str] | None = None
    batch_statistics: bool = False

    def prepare(self, inputs: Inputs) -> RunRequest:
        """The graph checks the parameters' names, and the run checks the epsilons' shapes."""
        request, card = make_gradient_request(self.engine, inputs), self.engine.card
        specs = {spec.name: spec for spec in card.signature.required_inputs}
        epsilons, wanted = self._read_epsilons(), self._choose_wanted(specs)
        inner = {name for name in epsilons if name not in card.outputs}
        inner |= {x for x in wanted if x in self.engine.source.activations and x not in specs}
        dtypes = tuple([(name, epsilons[name].dtype.name) for name in sorted(epsilons)])
        variant = request.variant._replace(
            activations=tuple(sorted(inner)),
            fused=False,
            backward=Backward(dtypes, tuple(sorted(wanted)), self.batch_statistics),
        )
        self._shapes = inputs.get_shapes(name for name in wanted if name in specs)
        feeds = request.feeds | {EPSILON + name: epsilons[name] for name, _ in dtypes}
        return RunRequest(variant, feeds, wanted)

    def finish(self, prediction: Prediction) -> dict[str, Array]:
        return {name: y.reshape(self._shapes.get(name, y.shape)) for name, y in prediction.items()}

    def _read_epsilons(self) -> dict[str, Array]:
        engine, epsilons = self.engine, self.epsilons
        outputs = {spec.name: spec.dtype for spec in engine.card.signature.outputs}
        if not isinstance(epsilons, Mapping):
            if len(outputs) > 1:
                raise InputError(f"got one unnamed epsilon, but the outputs are {listed(outputs)}")
            epsilons = dict.fromkeys(outputs, epsilons)
        if not epsilons:
            raise InputError(f"got no epsilon; expected one for {listed(outputs)} or a layer")
        arrays = {}
        for name, values in epsilons.items():
            if name not in outputs and name not in engine.source.activations:
                known = dict.fromkeys([*outputs, *engine.source.activations])
                raise InputError(f"epsilons: {unknown('output', str(name), known)}")
            dtype = "float64" if outputs.get(name) == "float64" else "float32"
            arrays[name] = to_numbers(f"the epsilon of {name!r}", values, dtype, engine.limits)
        return arrays

    def _choose_wanted(self, specs: Mapping[str, TensorSpec]) -> tuple[str, ...]:
        wrt, layers = self.wrt, self.engine.card.signature.layers
        if wrt is None:
            wrt = [name for name, spec in specs.items() if is_continuous(spec)] or list(specs)
        if not wrt:
            raise InputError("wrt is empty; expected names of inputs, layers or parameters")
        for name in wrt:
            if name in specs and not is_continuous(specs[name]):
                readers = [layer.name for layer in layers if name in layer.inputs]
                instead = f"layer {listed(readers)}" if readers else "that is looked up from it"
                raise InputError(
                    f"input {quoted(name)} holds whole numbers, which have no gradient; "
                    f"in wrt, name the embedding {instead}"
                )
        return tuple(dict.fromkeys(wrt))


def is_continuous(spec: TensorSpec) -> bool:
    return spec.vocabulary is None and np.dtype(spec.dtype).kind == "f"
