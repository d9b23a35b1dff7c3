"""Layers that look up a vector for a token. A token is a whole number, which may be a float."""

from collections.abc import Mapping
from typing import Any

from ndserve.core.card import FREE, Shape
from ndserve.layers._layout import mask_rows, mask_steps
from ndserve.layers.tracing import Activation, Builder, Count, Layer, Tensor, activate


class _Table(Layer):
    n_in: Count
    n_out: Count
    activation: Activation | str = "identity"
    has_bias: bool = False

    @property
    def vocabulary(self) -> int:
        return self.n_in

    def _look_up(self, g: Builder, numbers: Tensor) -> Tensor:
        table = g.parameter("W", self.n_in, self.n_out, order="F")
        # Gather counts a negative index from the end. One past the end makes it fail, as DL4J does.
        guarded = numbers.combine("Greater", -1.0).where(numbers, 2.0 * self.n_in)
        indices = guarded.as_indices()
        rows = table.apply("Gather", indices, shape=(*numbers.shape, self.n_out))
        rows = rows.with_mask(numbers.mask)
        return rows + g.parameter("b", self.n_out) if self.has_bias else rows


class Embedding(_Table, dl4j="EmbeddingLayer"):
    """Looks up a vector for the one token of each row: activation(W[token] + b).

    Args:
        n_in: The size of the vocabulary. Tokens run from 0 to n_in - 1.
        n_out: The size of each vector.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, 1] or [N].

    Output shape:
        [N, n_out].

    Weights:
        W: [n_in, n_out].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.Embedding(3, 2)], input_shape=(1,))
        >>> net.set_weights({"layer0/W": [[1, 2], [3, 4], [5, 6]]})
        >>> ndserve.load(net).predict([[2], [0]])["output"].tolist()
        [[5.0, 6.0], [1.0, 2.0]]
    """

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"has_bias": config.get("hasbias", True)}

    def input_forms(self) -> tuple[Shape, ...]:
        return (FREE, 1), (FREE,)

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_shape(x, (x.shape[0], 1))
        return mask_rows(g, activate(self.activation, self._look_up(g, x.squeeze(1))))


class EmbeddingSequence(_Table, dl4j="EmbeddingSequenceLayer"):
    """Looks up a vector for each token of a sequence. A masked step gives zero.

    Args:
        n_in: The size of the vocabulary. Tokens run from 0 to n_in - 1.
        n_out: The size of each vector.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        input_length: The T that is required. None allows any.
        channels_last: Whether the output has its vectors on the last axis, and not on axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, T] or [N, 1, T].

    Output shape:
        [N, n_out, T], or [N, T, n_out] with `channels_last`.

    Weights:
        W: [n_in, n_out].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.EmbeddingSequence(100, 8)], input_shape=(None,))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 5)))["output"].shape
        (2, 8, 5)
    """

    input_length: Count | None = None
    channels_last: bool = False

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        free = config.get("inferinputlength", False)
        return {"input_length": None if free else config.get("inputlength", 1)}

    def input_forms(self) -> tuple[Shape, ...]:
        return (FREE, FREE), (FREE, 1, FREE)

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 2, 3)
        if x.rank == 3:
            g.size_of(x, 1, 1)
            x = x.squeeze(1)
        if self.input_length is not None:
            x = x.with_size(1, g.size_of(x, 1, self.input_length))
        rows = self._look_up(g, x)
        rows = rows if self.channels_last else rows.transpose(0, 2, 1)
        return mask_steps(g, activate(self.activation, rows), self.channels_last)
