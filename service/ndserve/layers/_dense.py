"""Layers that work on one row of features, or on one step of a sequence, at a time."""

from ndserve.layers._layout import from_time_major, mask_rows, to_time_major
from ndserve.layers._losses import LayerWithLoss
from ndserve.layers.tracing import Activation, Builder, Count, Layer, Tensor, activate


def with_bias(weights: Tensor, bias: Tensor | None) -> list[Tensor]:
    """A blank in the bias's place stops onnxruntime from fusing anything into the operator."""
    return [weights] if bias is None else [weights, bias]


def affine(
    g: Builder, x: Tensor, n_in: int | None, n_out: int, *, has_bias: bool = True, prefix: str = ""
) -> Tensor:
    """x W + b on the last axis."""
    weights = g.parameter(f"{prefix}W", g.size_of(x, -1, n_in), n_out, order="F")
    bias = g.parameter(f"{prefix}b", n_out) if has_bias else None
    if x.rank == 2:
        return x.apply("Gemm", *with_bias(weights, bias), shape=(x.shape[0], n_out))
    return x @ weights if bias is None else x @ weights + bias


def standardize(x: Tensor) -> Tensor:
    """DL4J's layer norm over the last axis: no epsilon, and a constant row becomes zero."""
    centred = x - x.reduce("ReduceMean", [-1], keep=True)
    deviation = (centred * centred).reduce("ReduceMean", [-1], keep=True).apply("Sqrt")
    return centred / deviation.combine("Max", 1e-12)


def require_rows(g: Builder, x: Tensor) -> None:
    advice = "flatten it first, or for a sequence use LastStep or RnnOutput"
    g.require(x.rank == 2, f"needs rank 2, got shape {{}}; {advice}", x.shape)


class Dense(LayerWithLoss, dl4j=["DenseLayer", "OutputLayer"]):
    """A fully connected layer: activation(x W + b).

    Args:
        n_out: The number of output features.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        has_layer_norm: Whether each row of x W is standardized and multiplied by the weight g,
            before the bias is added.
        n_in: The number of input features. None infers it.
        loss: The name of the loss that the network was trained with, such as "mse". It changes no
            output but an autoencoder's `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in].

    Output shape:
        [N, n_out].

    Weights:
        W: [n_in, n_out].
        b: [n_out], with `has_bias`.
        g: [n_out], with `has_layer_norm`.

    Example:
        >>> net = Network.stack([layers.Dense(4, "relu")], input_shape=(3,))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3)))["output"].shape
        (2, 4)
    """

    n_out: Count
    activation: Activation | str = "identity"
    has_bias: bool = True
    has_layer_norm: bool = False
    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        require_rows(g, x)
        if self.has_layer_norm:
            z = standardize(affine(g, x, self.n_in, self.n_out, has_bias=False))
            bias = g.parameter("b", self.n_out) if self.has_bias else 0.0
            z = z * g.parameter("g", self.n_out) + bias
        else:
            z = affine(g, x, self.n_in, self.n_out, has_bias=self.has_bias)
        return mask_rows(g, activate(self.activation, z))


class CenterLossOutput(Dense, dl4j="CenterLossOutputLayer"):
    """A `Dense` layer that was trained with a centre loss.

    A DL4J file also stores this layer's class centres, and a bias even without `has_bias`. Neither
    is used.

    Args:
        n_out: The number of output features.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        has_layer_norm: Whether each row of x W is standardized and multiplied by the weight g,
            before the bias is added.
        n_in: The number of input features. None infers it.
        loss: The name of the loss that the network was trained with, such as "mse". It changes no
            output but an autoencoder's `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in].

    Output shape:
        [N, n_out].

    Weights:
        W: [n_in, n_out].
        b: [n_out], with `has_bias`.
        g: [n_out], with `has_layer_norm`.

    Example:
        >>> net = Network.stack([layers.CenterLossOutput(4, "softmax")], input_shape=(3,))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3)))["output"].shape
        (2, 4)
    """

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        result = super().emit(g, x)
        if not self.has_bias:
            g.parameter("b", self.n_out, used=False)
        g.parameter("cL", self.n_out, g.size_of(x, 1, self.n_in), used=False)
        return result


class RnnOutput(LayerWithLoss, dl4j="RnnOutputLayer"):
    """A dense layer at every step. It computes masked steps too, and passes no mask on.

    Args:
        n_out: The number of output features.
        activation: An `Activation` or its name, applied across the features of each step.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input features. None infers it.
        loss: The name of the loss that the network was trained with, such as "mse". It changes no
            output but an autoencoder's `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T], or [N, T, n_in] with `channels_last`.

    Output shape:
        [N, n_out, T], in the input's layout.

    Weights:
        W: [n_in, n_out].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.RnnOutput(4, "softmax")], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

    n_out: Count
    activation: Activation | str = "identity"
    has_bias: bool = True
    channels_last: bool = False
    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        steps = to_time_major(g, x, self.channels_last)
        n_in = g.size_of(x, 2 if self.channels_last else 1, self.n_in)
        z = affine(g, steps.with_size(-1, n_in), None, self.n_out, has_bias=self.has_bias)
        return from_time_major(activate(self.activation, z), self.channels_last).with_mask(None)


class ElementWiseMultiplication(Layer, dl4j="ElementWiseMultiplicationLayer"):
    """Computes activation(x * W + b), with one weight and one bias for each feature.

    Args:
        activation: The function applied to the result, as an `Activation` or its name.
        n_in: The number of input features. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in].

    Output shape:
        The same as the input.

    Weights:
        W, b: [n_in] each.

    Example:
        >>> net = Network.stack([layers.ElementWiseMultiplication()], input_shape=(2,))
        >>> net.set_weights({"layer0/W": [3, 4], "layer0/b": [1, 1]})
        >>> ndserve.load(net).predict([[1, 2]])["output"].tolist()
        [[4.0, 9.0]]
    """

    activation: Activation | str = "identity"
    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        require_rows(g, x)
        size = g.size_of(x, 1, self.n_in)
        z = x.with_size(1, size) * g.parameter("W", size) + g.parameter("b", size)
        return mask_rows(g, activate(self.activation, z))


class OCNNOutput(Layer, dl4j="OCNNOutputLayer"):
    """The score of a one-class network: activation(x v) w.

    Args:
        hidden_size: The number of hidden units.
        activation: The function applied to the result, as an `Activation` or its name.
        n_in: The number of input features. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in].

    Output shape:
        [N].

    Weights:
        w: [hidden_size].
        v: [n_in, hidden_size].

    Example:
        >>> net = Network.stack([layers.OCNNOutput(4, "sigmoid")], input_shape=(3,))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3)))["output"].shape
        (2,)
    """

    hidden_size: Count
    activation: Activation | str = "identity"
    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        require_rows(g, x)
        outer = g.parameter("w", self.hidden_size)
        inner = g.parameter("v", g.size_of(x, 1, self.n_in), self.hidden_size, order="F")
        g.parameter("r", 1, used=False)
        return (activate(self.activation, x @ inner) @ outer.unsqueeze(1)).squeeze(1)
