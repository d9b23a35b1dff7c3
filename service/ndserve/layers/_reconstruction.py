"""Finds the autoencoders in a network, and offers the reconstruction and the error of each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from onnx import TensorProto

from ndserve.core.card import FREE, Shape, Signature, TensorSpec
from ndserve.core.errors import InputError, ModelError, quoted
from ndserve.core.scaling import Scalings
from ndserve.layers._autoencoders import RBM, AutoEncoder, VariationalAutoencoder
from ndserve.layers._distributions import DRAWS, Part, ReadActivation, make_draws, read_parts, split
from ndserve.layers._layout import image_mask, step_mask
from ndserve.layers._losses import LayerWithLoss, LossFunction
from ndserve.layers.tracing import Layer, Tensor
from ndserve.layers.tracing.builder import Decoder, LayerError
from ndserve.layers.tracing.layer_source import ExtraOutput
from ndserve.layers.tracing.shapes import example_sizes
from ndserve.layers.tracing.sizes import pattern
from ndserve.layers.tracing.topology import Topology, Trace, apply_scaling, trace

RECONSTRUCTION = "reconstruction"
ERROR = "reconstruction_error"
LOG_PROBABILITY = "reconstruction_log_probability"

# Draws are decoded together as long as a row's widest tensor keeps within this many values.
_VALUES_AT_ONCE = 4096
_OLD_EXPORT = (
    "this export was made by an older ndserve, which left out what that needs; "
    "serve the DL4J zip, or export it again from the zip"
)
# A loss that cannot be read must not stop the rest of the model from loading.
_UNREADABLE = (ModelError, AttributeError, KeyError, OverflowError, TypeError, ValueError)

_Offers = dict[str, ExtraOutput]


def find_reconstructions(
    topology: Topology, signature: Signature, scalings: Scalings, read: ReadActivation
) -> _Offers:
    """Give them by the names that callers use. `signature` is that of the unscaled network."""
    last = {node.name: node.layer.parts()[-1] for node in topology.nodes}
    own = {
        name: x for name, x in last.items() if isinstance(x, AutoEncoder | VariationalAutoencoder)
    }
    decoders = trace(topology).builder.decoders if own else {}
    found: dict[str, _Offers] = {}
    for name, layer in own.items():
        if name in decoders:
            offer = partial(_offer_layer, name, layer, decoders[name], read)
            found[name] = _offer_or_refuse(offer)
        elif topology.dl4j and not topology.knows_losses and not isinstance(layer, RBM):
            found[name] = _refuse(_OLD_EXPORT)
    end = next(iter(topology.outputs.values()))
    if is_whole := end not in own and _gives_its_input(topology, signature):
        whole = _Whole(signature.inputs[0], signature.outputs[0], last[end], scalings)
        found[end] = _offer_or_refuse(whole.offer)
        if topology.dl4j and not topology.knows_losses:
            found[end][ERROR] = _refuse(_OLD_EXPORT)[ERROR]

    taken, named = {*last, *topology.outputs}, {}
    for layer_name, offers in found.items():
        is_main = layer_name == end if is_whole else len(found) == 1
        for name, extra in offers.items():
            named[name if is_main and name not in taken else f"{layer_name}/{name}"] = extra
    return {name: extra for name, extra in named.items() if name not in taken}


def _offer_or_refuse(offer: Callable[[], _Offers]) -> _Offers:
    try:
        return offer()
    except _UNREADABLE as error:
        problem = error if isinstance(error, ModelError) else quoted(error)
        return _refuse(f"the loss in the model's file cannot be read: {problem}")


def _refuse(reason: str) -> _Offers:
    def refuse(name: str, traced: Trace) -> Tensor:
        raise InputError(f"{name} is refused, since {reason}")

    names = RECONSTRUCTION, ERROR, LOG_PROBABILITY
    return {name: ExtraOutput(partial(refuse, name)) for name in names}


# Layers that hold their own decoder


def _offer_layer(
    name: str, layer: LayerWithLoss, decoder: Decoder, read: ReadActivation
) -> _Offers:
    def bind(emit: Callable[[Decoder, Sequence[Part]], Tensor]) -> Callable[[Trace], Tensor]:
        return lambda traced: emit(traced.builder.decoders[name], parts).with_mask(None)

    size = decoder.input.graph.size_of(decoder.input, 1, None)
    parts = read_parts(layer.loss or "mse", size, read)
    is_random = not all(isinstance(part.kind, LossFunction) for part in parts)
    loss = "mse" if is_random else " + ".join(str(part.kind) for part in parts)
    meaning = f"the input of {quoted(name)} as that layer decodes it, after any scaling"
    offers = {
        RECONSTRUCTION: ExtraOutput(bind(_emit_mean), pattern(decoder.input.shape), meaning),
        ERROR: ExtraOutput(bind(_emit_error), (FREE,), f"each row's loss: {loss}"),
    }
    if is_random:
        meaning = f"DL4J's reconstructionLogProbability, from {DRAWS} fixed draws"
        return offers | {LOG_PROBABILITY: ExtraOutput(bind(_emit_estimate), (FREE,), meaning)}
    refusal = _refuse(f"the layer {quoted(name)} has a loss and no distribution; ask for its error")
    return offers | {LOG_PROBABILITY: refusal[LOG_PROBABILITY]}


def _emit_mean(decoder: Decoder, parts: Sequence[Part]) -> Tensor:
    decoded = split(decoder.decode(decoder.code), [part.width for part in parts])
    first, *rest = (part.emit_mean(z) for part, z in zip(parts, decoded, strict=True))
    return first.concat(rest, axis=1) if rest else first


def _emit_error(decoder: Decoder, parts: Sequence[Part]) -> Tensor:
    x, y = decoder.input, _emit_mean(decoder, parts)
    losses = [part.kind for part in parts if isinstance(part.kind, LossFunction)]
    sizes = [part.size for part in parts]
    if len(losses) < len(parts):
        losses, sizes = [LossFunction()], [sum(sizes)]
    return _add_rows(map(LossFunction.emit, losses, split(x, sizes), split(y, sizes)))


def _emit_estimate(decoder: Decoder, parts: Sequence[Part]) -> Tensor:
    """Give the mean of log p(x | z) over the draws of z. A Scan decodes a few at a time."""
    assert decoder.log_variance
    x, g = decoder.input, decoder.input.graph
    rows, size = x.shape[0], g.size_of(decoder.code, 1, None)
    # A power of two divides the draws evenly.
    together = min(DRAWS, 1 << (max(_VALUES_AT_ONCE // decoder.widest, 1).bit_length() - 1))
    mean = decoder.code.unsqueeze(1)
    deviation = (decoder.log_variance() * 0.5).apply("Exp").unsqueeze(1)
    copies = x.unsqueeze(1).expand(rows, together, x.shape[1]).reshape(rows * together, x.shape[1])
    targets = split(copies, [part.size for part in parts])

    def add_draws(totals: list[Tensor], draws: list[Tensor]) -> list[Tensor]:
        code = (mean + deviation * draws[0]).reshape(rows * together, size)
        decoded = split(decoder.decode(code), [part.width for part in parts])
        return [totals[0] + _add_rows(map(Part.emit_log_probability, parts, targets, decoded))]

    draws = g.operand(make_draws(size).reshape(-1, together, size))
    _, [totals] = g.scan(add_draws, [g.full((rows * together,), 0.0)], [draws])
    return totals.reshape(rows, together).reduce("ReduceSum", [1]) / DRAWS


def _add_rows(parts: Iterable[Tensor]) -> Tensor:
    first, *rest = (part.reduce("ReduceSum", range(1, part.rank)) for part in parts)
    return sum(rest, first)


# Networks that are an autoencoder as a whole


def _gives_its_input(topology: Topology, signature: Signature) -> bool:
    (x, *more_inputs), (y, *more_outputs) = signature.required_inputs, signature.outputs
    if more_inputs or more_outputs or x.vocabulary or y.made_by == "softmax":
        return False
    if y.shape in x.also_accepts or x.example_shape == y.example_shape:
        return True
    if not _may_agree(x.shape, y.shape):
        return False
    # Strides may give back only some sizes, and the example's need not be among them.
    traced = trace(topology)
    try:
        traced.builder.require_shape(traced.outputs[y.name], traced.feeds[x.name].shape)
        example_sizes(traced)
    except LayerError:
        return False
    return True


def _may_agree(first: Shape, second: Shape) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or FREE in (a, b) for a, b in pairs)


@dataclass(frozen=True)
class _Whole:
    input: TensorSpec
    output: TensorSpec
    last: Layer
    scalings: Scalings

    def offer(self) -> _Offers:
        loss = LossFunction.read(self.last.loss if isinstance(self.last, LayerWithLoss) else None)
        meaning = "the output, before any scaling of it is undone"
        return {
            RECONSTRUCTION: ExtraOutput(self._get_output, self.output.shape, meaning),
            ERROR: ExtraOutput(
                partial(self._emit_error, loss), (FREE,), f"each row's loss: {loss}"
            ),
        }

    def _get_output(self, traced: Trace) -> Tensor:
        return traced.outputs[self.output.name]

    def _emit_error(self, loss: LossFunction, traced: Trace) -> Tensor:
        g, y = traced.builder, self._get_output(traced)
        x = self._emit_labels(traced, y)
        axis = -1 if getattr(self.last, "channels_last", self.input.channels_last) else 1
        shares = loss.emit(x.move_axis(axis, -1), y.move_axis(axis, -1)).move_axis(-1, axis)
        mask = g.inputs[self.input.name].mask
        if mask and y.rank == 3:
            step_mask(g, y.with_mask(mask), 1 if axis == -1 else 2)
            mask = mask.unsqueeze(axis)
        elif mask:
            image_mask(g, y.with_mask(mask))
        # Padding may lie outside a loss's domain, so multiplying by the mask would leave NaN.
        kept = mask.combine("Greater", 0.0).where(shares, 0.0) if mask else shares
        return _add_rows([kept])

    def _emit_labels(self, traced: Trace, y: Tensor) -> Tensor:
        """Give the input in the output's shape, and scaled as the labels were in training."""
        g, name = traced.builder, self.input.name
        scaling = self.scalings.outputs.get(self.output.name) if self.scalings.inputs else None
        x = traced.feeds[name] if scaling else g.inputs[name]
        if self.output.shape in self.input.also_accepts:
            x = x.reshape(*y.shape)
        g.require_shape(y, x.shape, "an output of the input's shape")
        if scaling is None:
            return x
        dtype = TensorProto.DOUBLE if scaling.dtype == "float64" else TensorProto.FLOAT
        return apply_scaling(x.apply("Cast", to=dtype), scaling, self.output)
