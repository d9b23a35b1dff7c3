"""A network of layers as a graph source."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from onnx import ModelProto

from ndserve.core.card import FREE, MASK_SUFFIX, Shape, Signature
from ndserve.core.errors import InputError, ModelError
from ndserve.core.scaling import Scalings
from ndserve.core.source import STATE_IN, STATE_OUT, Array, Graph, Needs, Variant
from ndserve.layers.tracing.builder import Builder, Rule
from ndserve.layers.tracing.folding import fold_scaling
from ndserve.layers.tracing.protobuf import to_model
from ndserve.layers.tracing.shapes import resolve_inputs
from ndserve.layers.tracing.signature import find_sequence_axes, find_step_axes, read_signature
from ndserve.layers.tracing.sizes import Dims, Size, axes_of, evaluate, evaluate_shape, pattern
from ndserve.layers.tracing.tensor import Tensor
from ndserve.layers.tracing.topology import Topology, Trace, apply_scaling, trace

_FLOAT_BYTES = 4


@dataclass(frozen=True)
class ExtraOutput:
    """A value that no layer gives, but that a caller may ask for as for a layer's."""

    emit: Callable[[Trace], Tensor]
    # One that only explains why it is refused has neither of these.
    shape: Shape = ()
    meaning: str = ""


class _Footprint:
    """The largest tensor of a run. Scratch space is not known here; the session's cap covers it."""

    def __init__(self, g: Builder, computed: Iterable[str]) -> None:
        self._makers: dict[Dims, str] = {}
        for value in computed:
            # What has a fixed size is a weight or made of weights, and no request's doing.
            if value in g.shapes and axes_of(g.shapes[value]):
                self._makers.setdefault(g.shapes[value], g.makers[value])

    def largest(self, known: Mapping[Size, Any]) -> tuple[int, str]:
        """Its bytes, and the same in words."""
        sizes, most, words = dict(known), 0, ""
        for dims, maker in self._makers.items():
            shape = list(evaluate_shape(dims, sizes))
            if (count := _FLOAT_BYTES * math.prod(shape)) > most:
                most, words = count, f"{maker} would make a tensor of shape {shape}"
        return most, words


class LayerSource:
    def __init__(self, topology: Topology, weights: Mapping[str, Array]) -> None:
        self.topology = topology
        self.weights = weights
        self.signature = read_signature(topology)
        self.activations: Collection[str] = dict.fromkeys(node.name for node in topology.nodes)
        self.private: Collection[str] = ()
        self._extras: Mapping[str, ExtraOutput] = {}
        self._scalings, self._scale_padding = Scalings(), False

    @property
    def extra_outputs(self) -> list[dict[str, Any]]:
        offered = ((name, x) for name, x in self._extras.items() if x.meaning)
        return [{"name": name, "shape": list(x.shape), "meaning": x.meaning} for name, x in offered]

    def find_states(self) -> dict[str, Shape]:
        """Give each state's shape. A network that cannot be fed in pieces has none."""
        try:
            states = self._trace(Variant(stateful=True)).builder.states
        except ModelError:
            return {}
        return {name: pattern(dims) for name, dims in states.items()}

    def offer(self, extras: Mapping[str, ExtraOutput]) -> None:
        self._extras = extras
        self.activations = dict.fromkeys([*self.activations, *extras])

    def scale(self, scalings: Scalings, *, padding: bool = False) -> None:
        """Put the scalings into every graph from now on."""
        self._scalings, self._scale_padding = scalings, padding
        fixed = {}
        for spec in self.signature.required_inputs:
            # Statistics for each entry of axis 1 fix its size, where the layers leave it free.
            count = len(scalings.inputs[spec.name].shift) if spec.name in scalings.inputs else 1
            if count > 1 and spec.shape[1] == FREE:
                fixed[spec.name] = (FREE, count, *spec.shape[2:])
        if fixed:
            self.topology = resolve_inputs(self.topology, fixed)
            self.signature = read_signature(self.topology)
        self.signature = scalings.apply_to(self.signature)
        self._trace(Variant())

    def find_misfit(self, shapes: Mapping[str, Shape]) -> str | None:
        """Why the plain graph cannot run these shapes."""
        return _find_broken_rule(self._trace(Variant()).builder.rules.values(), _axis_sizes(shapes))

    def plain_model(self, *, masks: bool = False, state: bool = False) -> ModelProto:
        """The graph with its weights inside, which any ONNX runtime can run.

        It needs every mask of the signature with `masks`, and the state with `state`.
        """
        names = [x.name.removesuffix(MASK_SUFFIX) for x in self.signature.inputs if x.optional]
        variant = Variant(tuple((name, ()) for name in names if masks), stateful=state)
        traced = self._trace_or_refuse(variant)
        g = traced.builder
        outputs = traced.outputs | {STATE_OUT + name: x for name, x in g.next_states.items()}
        return to_model(g, _list_inputs(traced), outputs, self.weights, embed_weights=True)[0]

    def graph(self, variant: Variant) -> Graph:
        traced = self._trace_or_refuse(variant)
        g = traced.builder
        if variant.fused:
            fold_scaling(g)

        inner = {name: traced.activations[name] for name in variant.activations}
        values = {name: f"activation/{name}" for name in inner}
        outputs = traced.outputs | {values[name]: x for name, x in inner.items()}
        values |= {name: name for name in traced.outputs}
        answers, signature = inner | traced.outputs, self._signature(variant)
        outputs |= {STATE_OUT + name: x for name, x in g.next_states.items()}
        checks = {f"check/{n}": refusal for n, (_, refusal) in enumerate(g.checks)}
        checked = dict(zip(checks, (wrong for wrong, _ in g.checks), strict=True))
        inputs = _list_inputs(traced)
        model, referred = to_model(g, inputs, outputs | checked, self.weights, embed_weights=False)
        footprint = _Footprint(g, (name for node in model.graph.node for name in node.output))
        return Graph(
            model.SerializeToString(),
            values,
            independent_rows=g.independent_rows
            and all(x.shape[:1] == (g.batch,) for x in outputs.values()),
            check=partial(self._find_needs, list(g.rules.values()), g.states, footprint),
            weights=referred,
            time_axes=find_step_axes(signature, traced, answers)
            if variant.stateful
            else find_sequence_axes(self.topology, signature, traced),
            checks=checks,
            taps={name: x.value for name, x in traced.activations.items()},
            parameters={name: parameter.shape for name, parameter in g.parameters.items()},
        )

    def _signature(self, variant: Variant) -> Signature:
        chosen = variant.alternative
        return self.signature if chosen is None else self.signature.alternatives[chosen]

    def _trace_or_refuse(self, variant: Variant) -> Trace:
        try:
            traced = self._trace(variant)
        except ModelError as error:
            what = "state" if variant.stateful else "this mask" if variant.masks else "this input"
            raise InputError(f"this network cannot take {what}: {error}") from None
        if variant.stateful and not traced.builder.states:
            raise InputError("this network cannot take state: it has no recurrent layer")
        return traced

    def _trace(self, variant: Variant) -> Trace:
        topology, signature = self.topology, self._signature(variant)
        if variant.alternative is not None:
            topology = replace(topology, inputs=topology.alternatives[variant.alternative])
        specs = {spec.name: spec for spec in signature.required_inputs}
        traced = trace(
            topology, variant, specs, self._scalings.inputs, scale_padding=self._scale_padding
        )
        for name in filter(self._extras.__contains__, variant.activations):
            traced.builder.enter(name, repr(name))
            traced.activations[name] = self._extras[name].emit(traced)
        outputs = dict(traced.outputs)
        for spec in signature.outputs:
            if scaling := self._scalings.outputs.get(spec.name):
                traced.builder.enter(spec.name, f"the scaling of output {spec.name!r}")
                outputs[spec.name] = apply_scaling(outputs[spec.name], scaling, spec, revert=True)
        return replace(traced, outputs=outputs)

    def _find_needs(
        self,
        rules: list[Rule],
        states: Mapping[str, Dims],
        footprint: _Footprint,
        shapes: Mapping[str, Shape],
    ) -> Needs:
        """Refuse shapes that break a rule, and work out what a run on any others needs."""
        specs = self.signature.required_inputs
        given = {spec.name: shapes[spec.name] for spec in specs}
        came = ", ".join(f"{name!r} has shape {list(shape)}" for name, shape in given.items())
        if len({shape[0] for shape in given.values()}) > 1:
            raise InputError(f"the inputs must have the same number of rows, but {came}")
        known = _axis_sizes(given)
        if problem := _find_broken_rule(rules, known):
            examples = " and ".join(str(list(spec.example_shape or ())) for spec in specs)
            raise InputError(
                f"input {came}, which does not run: {problem}. For example, {examples} runs"
            )
        sizes = {name: evaluate_shape(dims, known) for name, dims in states.items()}
        return Needs(sizes, *footprint.largest(known))


def _list_inputs(traced: Trace) -> list[Tensor]:
    g = traced.builder
    states = (Tensor(g, STATE_IN + name, shape) for name, shape in g.states.items())
    return [*traced.feeds.values(), *states]


def _axis_sizes(shapes: Mapping[str, Shape]) -> dict[Size, Any]:
    return {
        Size.axis(name, axis): size
        for name, shape in shapes.items()
        for axis, size in enumerate(shape)
    }


def _find_broken_rule(rules: Iterable[Rule], known: dict[Size, Any]) -> str | None:
    broken = (rule for rule in rules if not evaluate(rule.condition, known))
    return next((rule.explain(known) for rule in broken), None)
