"""The output layer of a YOLOv2 detector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ndserve.layers._layout import from_channels_first, to_channels_first
from ndserve.layers.tracing import Builder, Layer, Tensor
from ndserve.layers.tracing.sizes import at_least, equal


class Yolo2Output(Layer, dl4j="Yolo2OutputLayer"):
    """Activates the grid of a YOLOv2 detector, which `detect` turns into boxes.

    Each box has x, y, width, height, confidence and then its classes. x, y and the confidence get a
    sigmoid, the classes get a softmax, and each side becomes exp(value) times its prior's.

    Args:
        priors: The (width, height) of each of the B boxes, in grid cells.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, B * (5 + classes), H, W], or [N, H, W, B * (5 + classes)] with `channels_last`.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.Yolo2Output(((2, 3),))], input_shape=(7, 1, 1))
        >>> ndserve.load(net).predict(np.zeros((1, 7, 1, 1)))["output"].ravel().tolist()
        [0.5, 0.5, 2.0, 3.0, 0.5, 0.5, 0.5]
    """

    priors: tuple[tuple[float, float], ...]
    channels_last: bool = False

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        stored = config["boundingboxes"]
        if "data" in stored:
            return {"priors": np.reshape(stored["data"], stored["shape"])}
        (boxes, columns), (down, across) = stored["shapeField"], stored["strideField"]
        values = stored["dataBuffer"][stored.get("offsetField", 0) :]
        if columns != 2:
            raise ValueError(f"expected priors of shape [boxes, 2], got {stored['shapeField']}")
        return {"priors": [[values[b * down + c * across] for c in (0, 1)] for b in range(boxes)]}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 4)
        boxes = len(self.priors)
        g.require(boxes > 0, "needs at least one prior")
        x = to_channels_first(x, self.channels_last)
        rows, channels, height, width = x.shape
        message = f"needs {boxes} * (5 + classes) channels, got {{}}"
        g.require(equal(channels % boxes, 0), message, channels)
        g.require(at_least(channels, boxes * 6), message, channels)

        fields = x.reshape(rows, boxes, channels // boxes, height * width)
        centre = fields.slice(2, 0, 2).apply("Sigmoid")
        size = fields.slice(2, 2, 4).apply("Exp") * np.reshape(self.priors, (boxes, 2, 1))
        confidence = fields.slice(2, 4, 5).apply("Sigmoid")
        classes = fields.slice(2, 5, channels // boxes).apply("Softmax", axis=2)
        joined = centre.concat([size, confidence, classes], axis=2)
        # Free sizes are read off the grid, and not worked out again from the network's input.
        grid = joined.apply("Reshape", x.apply("Shape", shape=(4,)), shape=x.shape)
        return from_channels_first(grid, self.channels_last)
