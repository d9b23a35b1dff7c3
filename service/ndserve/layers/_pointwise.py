"""Layers without weights that keep the shape: activations, dropout, losses and masking."""

from typing import ClassVar

from ndserve.layers._layout import image_mask, mask_rows, mask_steps
from ndserve.layers._losses import LayerWithLoss
from ndserve.layers.tracing import Activation, Builder, Layer, Tensor, activate
from ndserve.layers.tracing.component import as_activation


class ActivationLayer(Layer, dl4j="ActivationLayer"):
    """Applies an activation.

    Args:
        activation: The function applied to the result, as an `Activation` or its name.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.ActivationLayer("relu")], input_shape=(2,))
        >>> ndserve.load(net).predict([[-1, 2]])["output"].tolist()
        [[0.0, 2.0]]
    """

    activation: Activation | str

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return activate(self.activation, x)


class Dropout(Layer, dl4j="DropoutLayer"):
    """Drops nothing, since this is inference. A masked row of an [N, C] input becomes zero.

    Args:
        rate: The rate in training, which has no effect here.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.Dropout(0.5)], input_shape=(2,))
        >>> ndserve.load(net).predict([[1, 2]])["output"].tolist()
        [[1.0, 2.0]]
    """

    rate: float = 0.0

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return mask_rows(g, x)


class Loss(LayerWithLoss, dl4j="LossLayer"):
    """An output layer without weights, which only applies its activation.

    No loss is computed. A masked row of an [N, C] input becomes zero.

    Args:
        activation: The function applied to the result, as an `Activation` or its name.
        loss: The name of the loss that the network was trained with, such as "mse". It changes no
            output but an autoencoder's `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.Loss("softmax")], input_shape=(2,))
        >>> ndserve.load(net).predict([[3, 3]])["output"].tolist()
        [[0.5, 0.5]]
    """

    activation: Activation | str = "identity"

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return mask_rows(g, activate(self.activation, x))


class _PositionLoss(LayerWithLoss):
    activation: Activation | str = "identity"
    channels_last: bool = False

    rank: ClassVar[int]

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, self.rank)
        x = x.with_mask(None)
        if self.channels_last or as_activation(self.activation).elementwise:
            return activate(self.activation, x)
        return activate(self.activation, x.move_axis(1, -1)).move_axis(-1, 1)


class RnnLoss(_PositionLoss, dl4j="RnnLossLayer"):
    """Applies an activation across the channels of each step.

    No loss is computed, and a mask is neither applied nor passed on.

    Args:
        activation: The function applied to the result, as an `Activation` or its name.
        channels_last: Whether the channels are the last axis, and not axis 1.
        loss: The name of the loss that the network was trained with, such as "mse". It changes no
            output but an autoencoder's `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.RnnLoss("softmax")], input_shape=(2, 1))
        >>> ndserve.load(net).predict([[[3], [3]]])["output"].tolist()
        [[[0.5], [0.5]]]
    """

    rank = 3


class CnnLoss(_PositionLoss, dl4j="CnnLossLayer"):
    """Applies an activation across the channels of each pixel.

    No loss is computed, and a mask is neither applied nor passed on.

    Args:
        activation: The function applied to the result, as an `Activation` or its name.
        channels_last: Whether the channels are the last axis, and not axis 1.
        loss: The name of the loss that the network was trained with, such as "mse". It changes no
            output but an autoencoder's `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.CnnLoss("softmax")], input_shape=(2, 1, 1))
        >>> ndserve.load(net).predict([[[[3]], [[3]]]])["output"].tolist()
        [[[[0.5]], [[0.5]]]]
    """

    rank = 4


class Cnn3DLoss(_PositionLoss, dl4j="Cnn3DLossLayer"):
    """Applies an activation across the channels of each voxel.

    No loss is computed, and a mask is neither applied nor passed on.

    Args:
        activation: The function applied to the result, as an `Activation` or its name.
        channels_last: Whether the channels are the last axis, and not axis 1.
        loss: The name of the loss that the network was trained with, such as "mse". It changes no
            output but an autoencoder's `reconstruction_error`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, D, H, W], or [N, D, H, W, C] with `channels_last`.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.Cnn3DLoss("softmax")], input_shape=(3, 4, 4, 4))
        >>> ndserve.load(net).predict(np.ones((2, 3, 4, 4, 4)))["output"].shape
        (2, 3, 4, 4, 4)
    """

    rank = 5


class Mask(Layer, dl4j="MaskLayer"):
    """Multiplies its input by that input's mask, if it has one.

    Args:
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C] with a mask [N, 1], [N, C, T] with a mask [N, T], or an image with a mask of rank 4.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.Mask()], input_shape=(1, 3))
        >>> inputs = {"input": [[[1, 2, 3]]], "input_mask": [[1, 1, 0]]}
        >>> ndserve.load(net).predict(inputs)["output"].tolist()
        [[[1.0, 2.0, 0.0]]]
    """

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        if x.mask is None or x.rank == 2:
            return mask_rows(g, x)
        if x.rank == 3:
            return mask_steps(g, x, channels_last=False)
        image_mask(g, x)
        return x * x.mask
