"""Layers that run other layers."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

from ndserve.core.card import Shape
from ndserve.core.release import Release
from ndserve.layers._layout import from_time_major, leading_step_mask, time_axis
from ndserve.layers._recurrent import LSTM, GravesLSTM, Recurrent, SimpleRnn
from ndserve.layers._time import last_step, require_a_step
from ndserve.layers.tracing import Builder, Layer, Tensor

_CHAINS = [
    "ComposableInputPreProcessor",
    "PreprocessorVertex",
    "FrozenLayer",
    "FrozenLayerWithBackprop",
    "FrozenVertex",
]


class Chain(Layer, dl4j=_CHAINS):
    """Runs layers in a row under one name, such as a preprocessor and a layer.

    Args:
        layers: The layers, in order.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        What the first layer takes.

    Output shape:
        What the last layer gives.

    Weights:
        The weights of its layers, under this layer's name. No two of the layers may have a weight
        of the same name.

    Example:
        >>> layer = layers.Chain((layers.Flatten(), layers.Dense(4)))
        >>> net = Network.stack([layer], input_shape=(3, 5))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4)
    """

    layers: tuple[Layer, ...]

    arity = None

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        single = config.get("preprocessor") or config.get("underlying") or config.get("layer")
        return {"layers": [single] if single else config["inputpreprocessors"]}

    def input_forms(self) -> tuple[Shape, ...]:
        return self.layers[0].input_forms() if self.layers else ()

    def parts(self) -> Sequence[Layer]:
        return [part for layer in self.layers for part in layer.parts()] or [self]

    @property
    def title(self) -> str:
        return " > ".join(layer.title for layer in self.layers)

    def emit(self, g: Builder, *inputs: Tensor) -> Tensor:
        for layer in self.layers:
            inputs = (layer.run(g, *inputs),)
        return inputs[0]


class _Wrapper(Layer):
    layer: Layer

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"layer": config["underlying"]}

    @property
    def title(self) -> str:
        return f"{type(self).__name__}({self.layer.title})"


class _SequenceWrapper(_Wrapper):
    """A wrapper that takes the layout of the layer inside it."""

    @property
    def channels_last(self) -> bool:
        return bool(getattr(self.layer.parts()[0], "channels_last", False))

    def mask_inside(self, g: Builder, x: Tensor) -> Tensor | None:
        """The mask that the innermost layer runs under."""
        return self.layer.mask_inside(g, x) if isinstance(self.layer, _SequenceWrapper) else x.mask


class Bidirectional(_SequenceWrapper, dl4j="Bidirectional"):
    """Runs a layer forwards and backwards in time, and merges the two results.

    Args:
        layer: The layer that runs forwards.
        mode: How the two results are merged: joined along the features, added, multiplied or
            averaged.
        backward_layer: The layer that runs backwards. None takes `layer`, with weights of its own.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        A sequence in the layout of `layer`, such as [N, n_in, T].

    Output shape:
        The shape that `layer` gives. With "concat", the features of the backward direction follow
        those of the forward one.

    Weights:
        The weights of each direction, with "f" or "b" in front of their names: fW, fRW, fb, bW, bRW
        and bb for an LSTM.

    Example:
        >>> net = Network.stack([layers.Bidirectional(layers.LSTM(4))], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 8, 5)
    """

    mode: Literal["concat", "add", "mul", "average"] = "concat"
    backward_layer: Layer | None = None

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"layer": config["fwd"], "backward_layer": config["bwd"]}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.spans_time()
        g.require_rank(x, 3)
        if both := self._emit_fused(g, x):
            return from_time_major(self._merge(both), self.channels_last).with_mask(x.mask)
        axis = time_axis(self.channels_last)
        with g.prefix_weights("f"):
            forward = self.layer.run(g, x)
        # The padding is reversed along with the steps.
        reversed_x = x.reverse(axis).with_mask(x.mask and x.mask.reverse(1))
        with g.prefix_weights("b"):
            backward = (self.backward_layer or self.layer).run(g, reversed_x)
        if backward.rank == 3:
            backward = backward.reverse(axis)
        if self.mode == "concat":
            return forward.concat([backward], axis=forward.rank - 1 if self.channels_last else 1)
        g.require_shape(backward, forward.shape)
        if self.mode == "mul":
            return forward * backward
        return forward + backward if self.mode == "add" else (forward + backward) * 0.5

    def _emit_fused(self, g: Builder, x: Tensor) -> Tensor | None:
        layer, other = self.layer, self.backward_layer or self.layer
        if not (isinstance(layer, Recurrent) and type(layer) in (LSTM, GravesLSTM, SimpleRnn)):
            return None
        alike = replace(other, name=layer.name) == layer
        return layer.recur_both(g, x, [("f", ""), ("b", "")]) if alike else None

    def _merge(self, both: Tensor) -> Tensor:
        """[T, 2, N, n_out] to [T, N, C]."""
        length, _, rows, width = both.shape
        if self.mode == "concat":
            return both.transpose(0, 2, 1, 3).reshape(length, rows, 2 * width)
        reduction = {"add": "ReduceSum", "mul": "ReduceProd", "average": "ReduceMean"}[self.mode]
        return both.reduce(reduction, [1])


class LastTimeStep(_SequenceWrapper, dl4j="LastTimeStep"):
    """Runs a layer, and takes its output at each row's last unmasked step.

    A row whose steps are all masked is refused.

    Args:
        layer: A layer that gives a sequence.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        A sequence in the layout of `layer`, such as [N, n_in, T].

    Output shape:
        [N, the features that `layer` gives].

    Weights:
        The weights of `layer`, under this layer's name.

    Example:
        >>> net = Network.stack([layers.LastTimeStep(layers.LSTM(4))], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4)
    """

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        with nullcontext() if g.dl4j and g.dl4j < Release.BETA4 else g.impose_mask():
            outputs = self.layer.run(g, x).with_mask(self.mask_inside(g, x))
        g.require_rank(outputs, 3)
        axis = time_axis(self.channels_last)
        mask = leading_step_mask(g, outputs, axis)
        require_a_step(g, mask)
        return last_step(g, outputs, mask, axis)


class MaskZero(_SequenceWrapper, dl4j="MaskZeroLayer"):
    """Runs a layer with each step masked whose features all equal one value.

    That mask replaces the input's own, and the result has none.

    Args:
        layer: The layer to run.
        masking_value: The value that marks a step as padding.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        A sequence in the layout of `layer`, such as [N, n_in, T].

    Output shape:
        The shape that `layer` gives.

    Weights:
        The weights of `layer`, under this layer's name.

    Example:
        >>> net = Network.stack([layers.MaskZero(layers.GlobalPooling("avg"))], input_shape=(1, 3))
        >>> ndserve.load(net).predict([[[2, 4, 0]]])["output"].tolist()
        [[3.0]]
    """

    masking_value: float = 0.0

    def mask_inside(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 3)
        # DL4J sees the layout only of a recurrent layer that it wraps directly.
        layout_seen = g.dl4j is None or isinstance(self.layer, Recurrent)
        differs = x.combine("Equal", self.masking_value).where(0.0, 1.0)
        features = 2 if self.channels_last and layout_seen else 1
        return differs.reduce("ReduceMax", [features]).with_mask(None)

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        if g.dl4j and g.variant.stateful:
            # rnnTimeStep goes straight to the layer inside.
            return self.layer.run(g, x).with_mask(None)
        with g.impose_mask():
            return self.layer.run(g, x.with_mask(self.mask_inside(g, x))).with_mask(None)


class TimeDistributed(_Wrapper, dl4j="TimeDistributed"):
    """Runs a layer on each step by itself, with the same weights.

    Args:
        layer: The layer, which gets the steps as N * T rows.
        channels_last: Whether time is axis 1, and not axis 2.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T, ...] of rank 3 to 5, or [N, T, ...] with `channels_last`.

    Output shape:
        What `layer` gives for one step, with T on the axis where the input has it.

    Weights:
        The weights of `layer`, under this layer's name.

    Example:
        >>> net = Network.stack([layers.TimeDistributed(layers.Dense(4))], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 3, 4, 5)
        axis = time_axis(self.channels_last)
        by_step = x.move_axis(axis, 1)
        rows, length, *rest = by_step.shape
        folded = by_step.reshape(rows * length, *rest)
        if x.mask is not None:
            g.require_shape(x.mask, (rows, length), "a mask of shape")
            mask = x.mask
            if g.dl4j:
                # DL4J folds the mask by step and the data by row, so rows mask each other's steps.
                g.mixes_rows()
                mask = mask.transpose(1, 0)
            folded = folded.with_mask(mask.reshape(rows * length, 1))
        result = self.layer.run(g, folded)
        unfolded = result.reshape(rows, length, *result.shape[1:]).move_axis(1, axis)
        return unfolded.with_mask(result.mask and x.mask)
