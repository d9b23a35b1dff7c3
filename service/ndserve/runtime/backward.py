"""Requests for gradients, and the session that runs them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ndserve.core.card import Signature, TensorSpec
from ndserve.core.errors import InputError, ModelError, listed, quoted, unknown
from ndserve.core.limits import Limits
from ndserve.core.source import EPSILON, SHAPE_OF, Array, Backward, Graph
from ndserve.runtime.devices import Device
from ndserve.runtime.requests import RunRequest, as_numbers
from ndserve.runtime.session import Session, Stop


class BackwardRequestMaker:
    def __init__(self, signature: Signature, activations: Collection[str], limits: Limits) -> None:
        self._inputs = {spec.name: spec for spec in signature.required_inputs}
        self._outputs = {spec.name: spec for spec in signature.outputs}
        self._layers = signature.layers
        self._activations = activations
        self._limits = limits
        self._discrete = {name for name, spec in self._inputs.items() if _is_discrete(spec)}

    def make(
        self,
        forward: RunRequest,
        inputs: Any,
        epsilons: Any,
        wrt: Sequence[str] | None,
        batch_statistics: bool,
    ) -> RunRequest:
        """`forward` is the request that `inputs` made. Parameters' names wait for the graph."""
        arrays, wanted = self._epsilons(epsilons), self._wanted(wrt)
        inner = {name for name in arrays if name not in self._outputs}
        inner |= {name for name in wanted if name in self._activations and name not in self._inputs}
        dtypes = tuple([(name, self._dtype_of(name)) for name in sorted(arrays)])
        variant = forward.variant._replace(
            activations=tuple(sorted(inner)),
            fused=False,
            backward=Backward(dtypes, tuple(sorted(wanted)), batch_statistics),
        )
        sent = inputs if isinstance(inputs, Mapping) else dict.fromkeys(self._inputs, inputs)
        return RunRequest(
            variant,
            forward.feeds | {EPSILON + name: arrays[name] for name, _ in dtypes},
            wanted,
            depends_on_values=forward.depends_on_values,
            answer_shapes={name: np.shape(sent[name]) for name in wanted if name in self._inputs},
        )

    def _epsilons(self, epsilons: Any) -> dict[str, Array]:
        if not isinstance(epsilons, Mapping):
            if len(self._outputs) > 1:
                raise InputError(
                    f"got one unnamed epsilon, but the outputs are {listed(self._outputs)}"
                )
            epsilons = dict.fromkeys(self._outputs, epsilons)
        if not epsilons:
            raise InputError(f"got no epsilon; expected one for {listed(self._outputs)} or a layer")
        arrays = {}
        for name, values in epsilons.items():
            if name not in self._outputs and name not in self._activations:
                known = dict.fromkeys([*self._outputs, *self._activations])
                raise InputError(f"epsilons: {unknown('output', str(name), known)}")
            what = f"the epsilon of {name!r}"
            arrays[name] = as_numbers(what, values, self._dtype_of(name), self._limits)
        return arrays

    def _dtype_of(self, epsilon: str) -> str:
        is_wide = epsilon in self._outputs and self._outputs[epsilon].dtype == "float64"
        return "float64" if is_wide else "float32"

    def _wanted(self, wrt: Sequence[str] | None) -> tuple[str, ...]:
        if wrt is None:
            smooth = [name for name in self._inputs if name not in self._discrete]
            wrt = smooth or list(self._inputs)
        if not wrt:
            raise InputError("wrt is empty; expected names of inputs, layers or parameters")
        for name in wrt:
            if name in self._discrete:
                readers = [layer.name for layer in self._layers if name in layer.inputs]
                instead = f"layer {listed(readers)}" if readers else "that is looked up from it"
                raise InputError(
                    f"input {quoted(name)} holds whole numbers, which have no gradient; "
                    f"in wrt, name the embedding {instead}"
                )
        return tuple(dict.fromkeys(wrt))


def _is_discrete(spec: TensorSpec) -> bool:
    return spec.vocabulary is not None or np.dtype(spec.dtype).kind != "f"


class BackwardSession(Session):
    """Only a run tells the shapes of a foreign graph's values, so epsilons are checked after it."""

    def __init__(self, graph: Graph, device: Device, limits: Limits) -> None:
        try:
            super().__init__(graph, device, limits)
        except ModelError as error:
            # The model itself serves, so this is no fault of the server's.
            raise InputError(f"these gradients cannot be computed: {error}") from None

    def run(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None = None
    ) -> list[Array]:
        names = [name.removeprefix(EPSILON) for name in feeds if name.startswith(EPSILON)]
        results = super().run([*values, *(SHAPE_OF + name for name in names)], feeds, stop)
        for name, shape in zip(names, results[len(values) :], strict=True):
            if (sent := list(feeds[EPSILON + name].shape)) != shape.tolist():
                raise InputError(
                    f"the epsilon of {quoted(name)} has shape {sent}; expected {shape.tolist()}, "
                    "which is what predict gives for these inputs"
                )
        return results[: len(values)]
