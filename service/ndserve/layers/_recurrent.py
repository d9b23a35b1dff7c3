"""Layers that carry a state from step to step, and give an output for every step."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ndserve.core.release import Release
from ndserve.layers._dense import standardize
from ndserve.layers._layout import from_time_major, leading_step_mask, time_axis, to_time_major
from ndserve.layers.tracing import Activation, Builder, Count, Layer, Tensor, activate
from ndserve.layers.tracing.component import as_activation

# From the states and this step's share of x W + b to the next states, the output first.
Step = Callable[[list[Tensor], Tensor], list[Tensor]]
Weights = dict[str, Tensor]


def _as_sequence(g: Builder, x: Tensor) -> Tensor:
    """In DL4J 0.x, rows that came from another layer passed for one step each."""
    is_row = g.dl4j is Release.V0 and x.rank == 2 and x.value not in g.inputs
    return x.unsqueeze(2) if is_row else x


class Recurrent(Layer):
    """[N, n_in, T] -> [N, n_out, T]. A masked step outputs zero and resets the state.

    Each cell is written once, as a step. ONNX's fused operator is used where it is exact.
    """

    n_out: Count
    activation: Activation | str = "tanh"
    channels_last: bool = False
    n_in: Count | None = None

    states: ClassVar[tuple[str, ...]]
    always_masks: ClassVar[bool] = True

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return self.recur(g, x)

    def recur(self, g: Builder, x: Tensor, suffix: str = "") -> Tensor:
        """`suffix` ends the names of the weights."""
        x = _as_sequence(g, x)
        steps = to_time_major(g, x, self.channels_last)
        n_in = g.size_of(x, 2 if self.channels_last else 1, self.n_in)
        weights = self._declare_weights(g, n_in, suffix)
        start = [g.state(name, x.shape[0], self.n_out) for name in self.states]
        functions = self._functions_if_fused(g, x)
        if functions is None:
            axis = time_axis(self.channels_last)
            mask = leading_step_mask(g, x, axis) if self._heeds_mask(g, x) else None
            outputs, finals = self._emit_scan(g, steps, mask, weights, start)
        else:
            history, finals = self._emit_fused(g, steps, [weights], start, functions)
            outputs, finals = history.squeeze(1), [final.squeeze(0) for final in finals]
        for name, final in zip(self.states, finals, strict=True):
            g.keep_state(name, final)
        return from_time_major(outputs, self.channels_last).with_mask(x.mask)

    def recur_both(self, g: Builder, x: Tensor, names: Sequence[tuple[str, str]]) -> Tensor | None:
        """[T, 2, N, n_out] from one operator, or None where the directions have to run apart.

        `names` holds the prefix and the suffix of each direction's weights.
        """
        functions = self._functions_if_fused(g, x)
        if functions is None:
            return None
        steps, directions = to_time_major(g, x, self.channels_last), []
        n_in = g.size_of(x, 2 if self.channels_last else 1, self.n_in)
        for prefix, suffix in names:
            with g.prefix_weights(prefix):
                directions.append(self._declare_weights(g, n_in, suffix))
        doubled = {key: values * 2 for key, values in functions.items()}
        attributes = doubled | {"direction": "bidirectional"}
        return self._emit_fused(g, steps, directions, [None] * len(self.states), attributes)[0]

    def _heeds_mask(self, g: Builder, x: Tensor) -> bool:
        return x.mask is not None and (g.mask_is_imposed or self.always_masks)

    def _functions_if_fused(self, g: Builder, x: Tensor) -> dict[str, Any] | None:
        may_fuse = g.variant.fused and not self._heeds_mask(g, x)
        functions = self._fused_functions() if may_fuse else None
        return None if functions and g.variant.cuda and not self._in_cudnn(functions) else functions

    def _emit_scan(
        self,
        g: Builder,
        steps: Tensor,
        mask: Tensor | None,
        weights: Weights,
        start: list[Tensor | None],
    ) -> tuple[Tensor, list[Tensor]]:
        projected, step = self._build_cell(steps, weights)
        keep = mask and mask.transpose(1, 0).unsqueeze(2)
        resets = keep is not None and self._mask_resets_state(g)

        def advance(states: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
            updated = step(states, slices[0])
            return [state * slices[1] for state in updated] if resets else updated

        first = [state or g.full((steps.shape[1], self.n_out), 0.0) for state in start]
        outputs, finals = g.scan(
            advance, first, [projected, keep] if keep and resets else [projected]
        )
        return (outputs * keep if keep and not resets else outputs), finals

    def _emit_fused(
        self,
        g: Builder,
        steps: Tensor,
        directions: Sequence[Weights],
        start: Sequence[Tensor | None],
        attributes: dict[str, Any],
    ) -> tuple[Tensor, list[Tensor]]:
        """The outputs and the final states, each with ONNX's axis for the direction."""
        ops, parts = zip(*map(self._fused_weights, directions), strict=True)
        inner, recurrent, bias, *extra = map(_stack, zip(*parts, strict=True))
        # ONNX has a second bias, for the recurrent product.
        bias = bias.pad([(0, 0), (0, bias.shape[1])])
        states = (state and state.unsqueeze(0) for state in start)
        operands = [steps, inner, recurrent, bias, None, *states, *extra]
        history, *finals = g.node(
            ops[0], operands, 1 + len(start), hidden_size=self.n_out, **attributes
        )
        length, rows, _ = steps.shape
        shape = (len(directions), rows, self.n_out)
        return Tensor(g, history, (length, *shape)), [Tensor(g, final, shape) for final in finals]

    def _mask_resets_state(self, g: Builder) -> bool:
        return True

    def _declare_weights(self, g: Builder, n_in: int, suffix: str) -> Weights:
        raise NotImplementedError

    def _build_cell(self, steps: Tensor, weights: Weights) -> tuple[Tensor, Step]:
        """The part of the cell that needs no state, for all steps at once, and the rest."""
        raise NotImplementedError

    def _fused_functions(self) -> dict[str, Any] | None:
        raise NotImplementedError

    def _in_cudnn(self, functions: dict[str, Any]) -> bool:
        """Whether the fused operator stays on the GPU. A Scan always does."""
        raise NotImplementedError

    def _fused_weights(self, weights: Weights) -> tuple[str, list[Tensor]]:
        raise NotImplementedError


def _stack(items: Sequence[Tensor]) -> Tensor:
    first, *rest = (item.unsqueeze(0) for item in items)
    return first.concat(rest, axis=0) if rest else first


def _function_attributes(*activations: Activation | str) -> dict[str, Any] | None:
    known = [f for item in activations if (f := as_activation(item).in_fused_rnn()) is not None]
    if len(known) < len(activations):
        return None
    attributes = {
        "activations": [name for name, _, _ in known],
        "activation_alpha": [value for _, alphas, _ in known for value in alphas],
        "activation_beta": [value for _, _, betas in known for value in betas],
    }
    return {key: values for key, values in attributes.items() if values}


class SimpleRnn(Recurrent, dl4j="SimpleRnn"):
    """A plain recurrent layer: h = activation(x W + h RW + b).

    A masked step gives zero and resets the state, unless the layer comes from a DL4J file, where
    masks work as they do in DL4J.

    Args:
        n_out: The number of units.
        activation: The function applied to the result, as an `Activation` or its name.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input features. None infers it.
        has_layer_norm: Whether x W and h RW are each standardized, and multiplied by their half of
            the weight g.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T], or [N, T, n_in] with `channels_last`.

    Output shape:
        [N, n_out, T], in the input's layout.

    Weights:
        W: [n_in, n_out].
        RW: [n_out, n_out].
        b: [n_out].
        g: [2 * n_out], with `has_layer_norm`.

    Example:
        >>> net = Network.stack([layers.SimpleRnn(4)], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

    has_layer_norm: bool = False

    states = ("h",)

    def _declare_weights(self, g: Builder, n_in: int, suffix: str) -> Weights:
        n = self.n_out
        weights = {
            "W": g.parameter("W", n_in, n, order="F"),
            "RW": g.parameter("RW", n, n, order="F"),
            "b": g.parameter("b", n),
        }
        return weights | {"g": g.parameter("g", 2 * n)} if self.has_layer_norm else weights

    def _build_cell(self, steps: Tensor, weights: Weights) -> tuple[Tensor, Step]:
        def normalize(z: Tensor, half: int) -> Tensor:
            if not self.has_layer_norm:
                return z
            return standardize(z) * weights["g"].slice(
                0, half * self.n_out, (half + 1) * self.n_out
            )

        def step(states: list[Tensor], z: Tensor) -> list[Tensor]:
            return [activate(self.activation, z + normalize(states[0] @ weights["RW"], 1))]

        return normalize(steps @ weights["W"], 0) + weights["b"], step

    def _mask_resets_state(self, g: Builder) -> bool:
        return g.dl4j is None or g.dl4j >= Release.BETA7

    def _fused_functions(self) -> dict[str, Any] | None:
        return None if self.has_layer_norm else _function_attributes(self.activation)

    def _in_cudnn(self, functions: dict[str, Any]) -> bool:
        return functions == {"activations": ["Tanh"]}

    def _fused_weights(self, weights: Weights) -> tuple[str, list[Tensor]]:
        return "RNN", [weights["W"].transpose(1, 0), weights["RW"].transpose(1, 0), weights["b"]]


class LSTM(Recurrent, dl4j="LSTM"):
    """A long short-term memory, which gives the output of every step.

    A masked step gives zero and resets the state, unless the layer comes from a DL4J file, where
    masks work as they do in DL4J.

    Args:
        n_out: The number of units.
        activation: The `Activation` of the candidate and of the cell's output, or its name.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input features. None infers it.
        gate_activation: The `Activation` of the three gates, or its name.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T], or [N, T, n_in] with `channels_last`.

    Output shape:
        [N, n_out, T], in the input's layout.

    Weights:
        W: [n_in, 4 * n_out], in four blocks: candidate, forget, output and input.
        RW: [n_out, 4 * n_out], in the same blocks.
        b: [4 * n_out], in the same blocks.

    Example:
        >>> net = Network.stack([layers.LSTM(4)], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

    gate_activation: Activation | str = "sigmoid"

    states = ("h", "c")
    always_masks = False
    peepholes: ClassVar[bool] = False

    def _declare_weights(self, g: Builder, n_in: int, suffix: str) -> Weights:
        n = self.n_out
        inner = g.parameter(f"W{suffix}", n_in, 4 * n, order="F")
        recurrent = g.parameter(f"RW{suffix}", n, 4 * n + 3 * self.peepholes, order="F")
        weights = {
            "W": inner,
            "RW": recurrent.slice(1, 0, 4 * n),
            "b": g.parameter(f"b{suffix}", 4 * n),
        }
        if self.peepholes:
            for column, gate in enumerate(("forget", "output", "input"), start=4 * n):
                weights[gate] = recurrent.take(1, np.array(column))
        return weights

    def _build_cell(self, steps: Tensor, weights: Weights) -> tuple[Tensor, Step]:
        n = self.n_out

        def gate(z: Tensor, name: str, cell: Tensor) -> Tensor:
            return activate(self.gate_activation, z + cell * weights[name] if self.peepholes else z)

        def step(states: list[Tensor], projected: Tensor) -> list[Tensor]:
            hidden, cell = states
            z = projected + hidden @ weights["RW"]
            blocks = z.graph.node("Split", [z], 4, axis=1, num_outputs=4)
            candidate, forget, output, admit = (Tensor(z.graph, b, z.resized(1, n)) for b in blocks)
            added = gate(admit, "input", cell) * activate(self.activation, candidate)
            cell = gate(forget, "forget", cell) * cell + added
            return [gate(output, "output", cell) * activate(self.activation, cell), cell]

        return steps @ weights["W"] + weights["b"], step

    def _fused_functions(self) -> dict[str, Any] | None:
        return _function_attributes(self.gate_activation, self.activation, self.activation)

    def _in_cudnn(self, functions: dict[str, Any]) -> bool:
        return not self.peepholes and functions == {"activations": ["Sigmoid", "Tanh", "Tanh"]}

    def _fused_weights(self, weights: Weights) -> tuple[str, list[Tensor]]:
        # ONNX orders the blocks input, output, forget, candidate: DL4J's order, reversed.
        order = np.arange(4 * self.n_out).reshape(4, -1)[::-1].ravel()
        matrices = [weights[name].take(1, order).transpose(1, 0) for name in ("W", "RW")]
        operands = [*matrices, weights["b"].take(0, order)]
        if self.peepholes:
            operands.append(weights["input"].concat([weights["output"], weights["forget"]], axis=0))
        return "LSTM", operands


class GravesLSTM(LSTM, dl4j="GravesLSTM"):
    """An `LSTM` with peepholes, through which the gates see the cell.

    A masked step gives zero and resets the state, unless the layer comes from a DL4J file, where
    masks work as they do in DL4J.

    Args:
        n_out: The number of units.
        activation: The `Activation` of the candidate and of the cell's output, or its name.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input features. None infers it.
        gate_activation: The `Activation` of the three gates, or its name.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T], or [N, T, n_in] with `channels_last`.

    Output shape:
        [N, n_out, T], in the input's layout.

    Weights:
        W, b: As in `LSTM`.
        RW: [n_out, 4 * n_out + 3]. The last three columns are the peepholes of the forget, output
            and input gates.

    Example:
        >>> net = Network.stack([layers.GravesLSTM(4)], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

    peepholes = True


class GravesBidirectionalLSTM(GravesLSTM, dl4j="GravesBidirectionalLSTM"):
    """The sum of a forward and a backward `GravesLSTM`.

    A masked step gives zero and resets the state.

    Args:
        n_out: The number of units in each direction.
        activation: The `Activation` of the candidate and of the cell's output, or its name.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input features. None infers it.
        gate_activation: The `Activation` of the three gates, or its name.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T], or [N, T, n_in] with `channels_last`.

    Output shape:
        [N, n_out, T], in the input's layout.

    Weights:
        WF, RWF, bF: The forward W, RW and b, as in `GravesLSTM`.
        WB, RWB, bB: The backward W, RW and b.

    Example:
        >>> net = Network.stack([layers.GravesBidirectionalLSTM(4)], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

    always_masks = True

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.spans_time()
        x, axis = _as_sequence(g, x), time_axis(self.channels_last)
        if both := self.recur_both(g, x, [("", "F"), ("", "B")]):
            total = both.reduce("ReduceSum", [1])
            return from_time_major(total, self.channels_last).with_mask(x.mask)
        forward = self.recur(g, x, "F")
        mask = leading_step_mask(g, x, axis)
        backward = self.recur(g, x.reverse(axis).with_mask(mask and mask.reverse(1)), "B")
        return forward + backward.reverse(axis)
