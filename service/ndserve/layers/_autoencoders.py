"""Layers that encode each row, and can also hold the weights that decode it again."""

from collections.abc import Mapping
from typing import Any

from ndserve.layers._dense import affine, require_rows
from ndserve.layers._distributions import DISTRIBUTIONS, list_leaves
from ndserve.layers._losses import LayerWithLoss
from ndserve.layers.tracing import Activation, Builder, Count, Tensor, activate
from ndserve.layers.tracing.builder import Decoder


class AutoEncoder(LayerWithLoss, dl4j="AutoEncoder"):
    """An autoencoder with tied weights, which gives the code y = activation(x W + b).

    Args:
        n_out: The size of the code.
        activation: The function applied to the result, as an `Activation` or its name.
        n_in: The number of input features. None infers it.
        reconstruct: Whether to give the reconstruction, activation(y W^T + vb), in place of y.
        loss: The name of a loss, such as "mse". If it is set, callers can ask for the outputs
            `reconstruction` and `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in].

    Output shape:
        [N, n_out], or [N, n_in] with `reconstruct`.

    Weights:
        W: [n_in, n_out].
        b: [n_out].
        vb: [n_in], with `reconstruct` or `loss`.

    Example:
        >>> net = Network.stack([layers.AutoEncoder(2, reconstruct=True)], input_shape=(5,))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 5)))["output"].shape
        (2, 5)
    """

    n_out: Count
    activation: Activation | str = "sigmoid"
    n_in: Count | None = None
    reconstruct: bool = False

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        # DL4J has no error for a row, and its default loss here suits only probabilities.
        return {"loss": "mse"}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        require_rows(g, x)
        n_in = g.size_of(x, 1, self.n_in)
        weights = g.parameter("W", n_in, self.n_out, order="F")
        z = x.apply("Gemm", weights, g.parameter("b", self.n_out), shape=(x.shape[0], self.n_out))
        code, decodes = activate(self.activation, z), bool(self.reconstruct or self.loss)
        bias = g.parameter("vb", n_in, used=decodes)

        def decode(code: Tensor) -> Tensor:
            z = code.apply("Gemm", weights, bias, transB=1, shape=(code.shape[0], n_in))
            return activate(self.activation, z)

        if decodes:
            g.keep_decoder(Decoder(x.with_size(1, n_in), code, decode, n_in))
        return decode(code) if self.reconstruct else code


class VariationalAutoencoder(LayerWithLoss, dl4j="VariationalAutoencoder"):
    """The encoder of a variational autoencoder, which gives the latent distribution's mean.

    Args:
        n_out: The size of the latent space.
        encoder_layer_sizes: The widths of the encoder's hidden layers.
        activation: The hidden layers' `Activation`, or its name.
        pzx_activation: The mean's `Activation`, or its name.
        decoder_sizes: The widths of the decoder's hidden layers, and then of its output. The output
            has one value for each input feature, or two for "gaussian": the means, and then the
            logarithms of the variances.
        n_in: The number of input features. None infers it.
        loss: The distribution of the reconstruction ("gaussian", "bernoulli" or "exponential"), or
            the name of a loss, such as "mse". If it is set, the layer has its decoder, and callers
            can ask for the outputs `reconstruction` and `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in].

    Output shape:
        [N, n_out].

    Weights:
        e0W, e0b, e1W, ...: [inputs, width] and [width] for each hidden layer.
        pZXMeanW, pZXMeanb: [last width, n_out] and [n_out].
        pZXLogStd2W, pZXLogStd2b: The same for the logarithm of the variance, with `loss`.
        d0W, d0b, d1W, ..., pXZW, pXZb: The decoder's hidden layers and its output, with `loss`.

    Example:
        >>> layer = layers.VariationalAutoencoder(3, (8, 6), "tanh")
        >>> net = Network.stack([layer], input_shape=(5,))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 5)))["output"].shape
        (2, 3)
    """

    n_out: Count
    encoder_layer_sizes: tuple[Count, ...]
    activation: Activation | str = "identity"
    pzx_activation: Activation | str = "identity"
    decoder_sizes: tuple[Count, ...] = ()
    n_in: Count | None = None

    loss_names = (*DISTRIBUTIONS, *LayerWithLoss.loss_names)

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        distribution = config["outputdistribution"]
        leaves = list_leaves(distribution, config["nin"])
        width = sum(2 * size if kind == "gaussian" else size for kind, size, _ in leaves)
        return {"decoder_sizes": [*config["decoderlayersizes"], width], "loss": distribution}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        require_rows(g, x)
        hidden = x = x.with_size(1, g.size_of(x, 1, self.n_in))
        for index, size in enumerate(self.encoder_layer_sizes):
            hidden = activate(self.activation, affine(g, hidden, None, size, prefix=f"e{index}"))
        mean = activate(self.pzx_activation, affine(g, hidden, None, self.n_out, prefix="pZXMean"))

        widths = [g.size_of(hidden, 1, None), self.n_out, *self.decoder_sizes]
        names = ["pZXLogStd2", *(f"d{i}" for i in range(len(self.decoder_sizes) - 1)), "pXZ"]
        variance, *decoder = (
            (
                g.parameter(f"{name}W", n_in, n_out, order="F", used=bool(self.loss)),
                g.parameter(f"{name}b", n_out, used=bool(self.loss)),
            )
            for name, n_in, n_out in zip(names, widths, widths[1:], strict=False)
        )

        def decode(code: Tensor) -> Tensor:
            for weights in decoder[:-1]:
                code = activate(self.activation, _apply_dense(code, *weights))
            return _apply_dense(code, *decoder[-1])

        def log_variance() -> Tensor:
            return activate(self.pzx_activation, _apply_dense(hidden, *variance))

        if self.loss:
            g.require(bool(decoder), "has a loss, and so needs decoder_sizes")
            g.keep_decoder(Decoder(x, mean, decode, max(widths[1:]), log_variance))
        return mean


def _apply_dense(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return x.apply("Gemm", weights, bias, shape=(x.shape[0], weights.shape[1]))


class RBM(AutoEncoder, dl4j="RBM"):
    """The hidden units y = activation(x W + b) of a restricted Boltzmann machine.

    Nothing is sampled. DL4J had this layer until 0.9.

    Args:
        n_out: The number of hidden units.
        activation: The function applied to the result, as an `Activation` or its name.
        n_in: The number of input features. None infers it.
        reconstruct: Whether to give the reconstruction, activation(y W^T + vb), in place of y.
        loss: The name of a loss, such as "mse". If it is set, callers can ask for the outputs
            `reconstruction` and `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in].

    Output shape:
        [N, n_out], or [N, n_in] with `reconstruct`.

    Weights:
        W: [n_in, n_out].
        b: [n_out].
        vb: [n_in], with `reconstruct` or `loss`.

    Example:
        >>> net = Network.stack([layers.RBM(3)], input_shape=(5,))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 5)))["output"].shape
        (2, 3)
    """

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        units = {
            "IDENTITY": "identity",
            "BINARY": "sigmoid",
            "RECTIFIED": "relu",
            "SOFTMAX": "softmax",
        }
        if config["hiddenunit"] not in units:
            raise ValueError(f"hiddenUnit {config['hiddenunit']} is random here, even at inference")
        return {"activation": units[config["hiddenunit"]]}
