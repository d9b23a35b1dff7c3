"""Layers without weights that keep the shape: activations, dropout, losses and masking."""

from ndserve.layers._layout import image_mask, mask_rows, mask_steps
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.component import Activation, activate, as_activation
from ndserve.layers.tracing.layer import Layer
from ndserve.layers.tracing.tensor import Tensor


class ActivationLayer(Layer, dl4j="ActivationLayer"):
    activation: Activation | str

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return activate(self.activation, x)


class Dropout(Layer, dl4j="DropoutLayer"):
    """Drops nothing at inference, whatever the rate."""

    rate: float = 0.0

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return mask_rows(g, x)


class Loss(Layer, dl4j="LossLayer"):
    """The end of a network that has no weights there: the activation alone."""

    activation: Activation | str = "identity"

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return mask_rows(g, activate(self.activation, x))


class _PositionLoss(Layer):
    activation: Activation | str = "identity"
    channels_last: bool = False

    def _activate_channels(self, g: Builder, x: Tensor, rank: int) -> Tensor:
        g.require_rank(x, rank)
        x = x.with_mask(None)
        if self.channels_last or as_activation(self.activation).elementwise:
            return activate(self.activation, x)
        return activate(self.activation, x.move_axis(1, -1)).move_axis(-1, 1)


class RnnLoss(_PositionLoss, dl4j="RnnLossLayer"):
    """The activation across the channels of each step."""

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return self._activate_channels(g, x, 3)


class CnnLoss(_PositionLoss, dl4j="CnnLossLayer"):
    """The activation across the channels of each pixel."""

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return self._activate_channels(g, x, 4)


class Cnn3DLoss(_PositionLoss, dl4j="Cnn3DLossLayer"):
    """The activation across the channels of each voxel."""

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return self._activate_channels(g, x, 5)


class Mask(Layer, dl4j="MaskLayer"):
    """Multiplies rows, [N,C,T] sequences or images by their mask."""

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        if x.mask is None or x.rank == 2:
            return mask_rows(g, x)
        if x.rank == 3:
            return mask_steps(g, x, channels_last=False)
        image_mask(g, x)
        return x * x.mask
