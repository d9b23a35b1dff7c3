"""Recurrent layers, their wrappers, and attention."""

from __future__ import annotations

from typing import Any

from ..recipe import Recipe, built, new
from .activations import activation_constant, cell_activation
from .dense import dense_recipe
from .draft import SEQUENCE, Draft, Tensor, feature, require

_CELLS = ("LSTM", "GravesLSTM", "SimpleRnn")
_BIDIRECTIONAL_MODES = ("CONCAT", "ADD", "MUL", "AVERAGE")


def cell(d: Draft, x: Tensor, width: int, name: str | None = None, **options: Any) -> Recipe:
    name = name or d.pick(_CELLS)
    if name != "SimpleRnn":
        options["gateActivationFunction"] = d.maybe(new("ActivationHardSigmoid"))
    sizes = {"nIn": x.channels, "nOut": width}
    return built(
        name, **sizes, activation=cell_activation(d), dataFormat=x.layout_option, **options
    )


def recurrent(d: Draft, x: Tensor, name: str | None = None) -> Tensor:
    width = d.width(x)
    return d.layer(cell(d, x, width, name), x, channels=width)


@feature(SEQUENCE)
def lstm(d: Draft, x: Tensor) -> Tensor:
    return recurrent(d, x, "LSTM")


@feature(SEQUENCE)
def graves_lstm(d: Draft, x: Tensor) -> Tensor:
    return recurrent(d, x, "GravesLSTM")


@feature(SEQUENCE)
def simple_rnn(d: Draft, x: Tensor) -> Tensor:
    return recurrent(d, x, "SimpleRnn")


@feature(SEQUENCE)
def graves_bidirectional(d: Draft, x: Tensor) -> Tensor:
    return recurrent(d, x, "GravesBidirectionalLSTM")


@feature(SEQUENCE, filler=False)
def simple_rnn_layer_norm(d: Draft, x: Tensor) -> Tensor:
    width = d.integer(4, 8)
    return d.layer(cell(d, x, width, "SimpleRnn", hasLayerNorm=True), x, channels=width)


def _both_ways(d: Draft, inner: Recipe, width: int) -> tuple[Recipe, int]:
    mode = d.pick(_BIDIRECTIONAL_MODES)
    return new("Bidirectional", mode, inner), width * (2 if mode == "CONCAT" else 1)


@feature(SEQUENCE, SEQUENCE)
def bidirectional(d: Draft, x: Tensor) -> Tensor:
    width = d.width(x)
    layer, width = _both_ways(d, cell(d, x, width), width)
    return d.layer(layer, x, channels=width)


@feature(SEQUENCE)
def last_time_step(d: Draft, x: Tensor) -> Tensor:
    width = d.width(x)
    layer = new("LastTimeStep", cell(d, x, width))
    return d.layer(layer, x, channels=width, extent=(), channels_last=False)


@feature(SEQUENCE, filler=False)
def last_step_of_bidirectional(d: Draft, x: Tensor) -> Tensor:
    width = d.width(x)
    inner, width = _both_ways(d, cell(d, x, width), width)
    return d.layer(new("LastTimeStep", inner), x, channels=width, extent=(), channels_last=False)


@feature(SEQUENCE, filler=False)
def bidirectional_last_step(d: Draft, x: Tensor) -> Tensor:
    width = d.width(x)
    # The builder's defaults do not reach through two wrappers.
    inner = cell(d, x, width, weightInit="XAVIER")
    layer, width = _both_ways(d, new("LastTimeStep", inner), width)
    return d.layer(layer, x, channels=width, extent=(), channels_last=False)


@feature(SEQUENCE, SEQUENCE, first=True)
def mask_zero(d: Draft, x: Tensor) -> Tensor:
    value, width = d.pick([0.0, 0.0, -1.0]), d.width(x)
    data = d.inputs[0].data
    steps = data if x.channels_last else data.transpose(0, 2, 1)
    steps[d.rng.random(steps.shape) < 0.1] = value  # Lone features, which must not mask a step.
    steps[:, 1:][d.rng.random(steps[:, 1:].shape[:2]) < 0.35] = value
    inner = cell(d, x, width)
    if d.chance(0.25):
        inner, width = _both_ways(d, inner, width)
    layer = new("MaskZeroLayer", inner, value)
    if d.chance(0.25):
        layer = new("LastTimeStep", layer)
        return d.layer(layer, x, channels=width, extent=(), channels_last=False)
    return d.layer(layer, x, channels=width)


@feature(SEQUENCE)
def time_distributed(d: Draft, x: Tensor) -> Tensor:
    width = d.width(x)
    layer = new("TimeDistributed", dense_recipe(d, x.channels, width), *x.layout_arguments)
    return d.layer(layer, x, channels=width)


def _heads(d: Draft, x: Tensor) -> dict[str, Any]:
    """Without projection there is one head, as wide as the input."""
    require(not x.channels_last)
    if d.chance(0.3):
        return {"nOut": x.channels, "nHeads": 1, "projectInput": False}
    heads, size = d.integer(1, 3), d.integer(2, 3)
    if d.chance(0.5):
        return {"nOut": heads * size, "nHeads": heads, "projectInput": True}
    return {"nOut": d.width(x), "nHeads": heads, "headSize": size, "projectInput": True}


@feature(SEQUENCE)
def self_attention(d: Draft, x: Tensor) -> Tensor:
    heads = _heads(d, x)
    return d.layer(built("SelfAttentionLayer", nIn=x.channels, **heads), x, channels=heads["nOut"])


@feature(SEQUENCE, filler=False)
def learned_self_attention(d: Draft, x: Tensor) -> Tensor:
    heads, queries = _heads(d, x), d.width(x)
    layer = built("LearnedSelfAttentionLayer", nIn=x.channels, nQueries=queries, **heads)
    return d.layer(layer, x, channels=heads["nOut"], extent=(queries,))


@feature(SEQUENCE, filler=False)
def recurrent_attention(d: Draft, x: Tensor) -> Tensor:
    require(d.typed)  # It unrolls over the length that the input type gives.
    heads = _heads(d, x)
    options = {"activation": d.pick(["TANH", activation_constant(d)]), "hasBias": d.maybe(False)}
    require(options["activation"] != "CUBE")
    layer = built("RecurrentAttentionLayer", nIn=x.channels, **heads, **options)
    return d.layer(layer, x, channels=heads["nOut"])


@feature(SEQUENCE, SEQUENCE, filler=False)
def attention_vertex(d: Draft, x: Tensor) -> Tensor:
    heads = _heads(d, x)
    keys, values = x, recurrent(d, x) if heads["projectInput"] else x
    asking = d.new_input(Tensor("", x.batch, 3, (d.width(x),))) if d.chance(0.4) else x
    width = d.width(x) if heads["projectInput"] else x.channels
    queries = d.layer(cell(d, asking, width), asking, channels=width)
    sizes = {"nInQueries": queries.channels, "nInKeys": keys.channels, "nInValues": values.channels}
    vertex = built("AttentionVertex", **sizes, **heads)
    return d.vertex(vertex, queries, keys, values, channels=heads["nOut"])
