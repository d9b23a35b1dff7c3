"""The preprocessors between dense, recurrent and convolutional layouts, and other reshapes."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from ndserve.core.card import FREE, Shape
from ndserve.layers._layout import from_time_major, step_mask, time_axis, to_time_major
from ndserve.layers.tracing import Amount, Builder, Count, Layer, Tensor
from ndserve.layers.tracing.sizes import Dim, Dims, Size, equal


def _row_shape(config: Mapping[str, Any], channels_last: bool = False) -> list[int]:
    keys = ("inputdepth", "inputheight", "inputwidth")
    spatial = [config[key] for key in keys if key in config]
    channels = config.get("numchannels", 1)
    return [*spatial, channels] if channels_last else [channels, *spatial]


def _pass_through(g: Builder, x: Tensor) -> Tensor:
    g.idle_preprocessors += 1
    return x


def _flatten(g: Builder, x: Tensor, row_shape: tuple[int, ...] | None) -> Tensor:
    if row_shape is not None:
        g.require_shape(x, (x.shape[0], *row_shape))
    mask = x.mask
    if mask is not None and mask.rank == 4:
        g.require_shape(mask, (*mask.shape[:2], 1, 1), "a mask of shape")
        mask = mask.reshape(*mask.shape[:2])
    return x.reshape(x.shape[0], math.prod(row_shape or x.shape[1:])).with_mask(mask)


def _unflatten(g: Builder, x: Tensor, row_shape: tuple[int, ...]) -> Tensor:
    g.require_shape(x, (x.shape[0], math.prod(row_shape)))
    return x.reshape(x.shape[0], *row_shape)


class Flatten(Layer, dl4j=["CnnToFeedForwardPreProcessor", "Cnn3DToFeedForwardPreProcessor"]):
    """Flattens each row in C order. An input of rank 2 passes through.

    Args:
        row_shape: The shape that a row must have. None allows any.
        channels_last: Whether a picture that is sent straight to this layer is laid out with its
            channels last. The layer itself moves no axis.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, ...].

    Output shape:
        [N, size of a row].

    Example:
        >>> net = Network.stack([layers.Flatten()], input_shape=(3, 4, 5))
        >>> ndserve.load(net).predict(np.ones((2, 3, 4, 5)))["output"].shape
        (2, 60)
    """

    row_shape: tuple[Count, ...] | None = None
    channels_last: bool = False

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        shape = _row_shape(config, config.get("channelslast", False))
        return {"row_shape": shape if all(shape) else None}

    def input_forms(self) -> tuple[Shape, ...]:
        if self.row_shape is None:
            return ()
        return (FREE, *self.row_shape), (FREE, math.prod(self.row_shape))

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return _pass_through(g, x) if x.rank == 2 else _flatten(g, x, self.row_shape)


class TensorFlowFlatten(Flatten, dl4j="TensorFlowCnnToFeedForwardPreProcessor"):
    """Flattens each image in the order that Keras would: height, width, channel.

    Args:
        row_shape: The (C, H, W) that an image must have. None allows any.
        channels_last: Whether a picture that is sent straight to this layer is laid out with its
            channels last. The layer itself moves no axis.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W]. An input of rank 2 passes through.

    Output shape:
        [N, H * W * C].

    Example:
        >>> net = Network.stack([layers.TensorFlowFlatten()], input_shape=(2, 1, 2))
        >>> ndserve.load(net).predict([[[[1, 2]], [[3, 4]]]])["output"].tolist()
        [[1.0, 3.0, 2.0, 4.0]]
    """

    def input_forms(self) -> tuple[Shape, ...]:
        return super().input_forms()[:1]

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        if x.rank == 2:
            return _pass_through(g, x)
        g.require_rank(x, 4)
        sizes = self.row_shape and (*self.row_shape[1:], self.row_shape[0])
        return _flatten(g, x.transpose(0, 2, 3, 1), sizes)


class Unflatten(Layer, dl4j=["FeedForwardToCnnPreProcessor", "FeedForwardToCnn3DPreProcessor"]):
    """Gives each flat row a shape, in C order. An input that has that rank passes through.

    Args:
        row_shape: The shape of a row of the result.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, size of a row].

    Output shape:
        [N, *row_shape].

    Example:
        >>> net = Network.stack([layers.Unflatten((1, 2, 3))], input_shape=(6,))
        >>> ndserve.load(net).predict(np.ones((2, 6)))["output"].shape
        (2, 1, 2, 3)
    """

    row_shape: tuple[Count, ...]

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        # The 2D preprocessor has no layout of its own and always puts channels first.
        return {"row_shape": _row_shape(config, config.get("ncdhw") is False)}

    def input_forms(self) -> tuple[Shape, ...]:
        return (FREE, math.prod(self.row_shape)), (FREE, *self.row_shape)

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        if x.rank == len(self.row_shape) + 1:
            return _pass_through(g, x)
        return _unflatten(g, x, self.row_shape)


def _fold_time(g: Builder, x: Tensor, channels_last: bool) -> Tensor:
    """Steps become rows, with row number t*N + n. The mask becomes a column in that order."""
    steps = to_time_major(g, x, channels_last)
    length, rows, channels = steps.shape
    mask = step_mask(g, x, time_axis(channels_last))
    column = mask and mask.transpose(1, 0).reshape(length * rows, 1)
    return steps.reshape(length * rows, channels).with_mask(column)


def _unfold_time(g: Builder, x: Tensor, channels_last: bool) -> Tensor:
    """The inverse of folding. DL4J takes N from the network's input."""
    folded, channels = x.shape
    message = "needs a multiple of the batch's {} rows, got {}"
    g.require(equal(folded % g.batch, 0), message, g.batch, folded)
    length = folded // g.batch
    mask = x.mask
    if mask is not None:
        g.require_shape(mask, (folded, 1), "a mask of shape")
        mask = mask.reshape(length, g.batch).transpose(1, 0)
    return from_time_major(x.reshape(length, g.batch, channels), channels_last).with_mask(mask)


class RnnToFeedForward(Layer, dl4j="RnnToFeedForwardPreProcessor"):
    """Makes a row of every step, so that a dense layer can take a sequence.

    Args:
        channels_last: Whether the sequence has its features on the last axis, and not on axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`. An input of rank 2 passes through.

    Output shape:
        [T * N, C]. Step t of row n becomes row t * N + n.

    Example:
        >>> net = Network.stack([layers.RnnToFeedForward()], input_shape=(3, 5))
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (10, 3)
    """

    channels_last: bool = False

    def input_forms(self) -> tuple[Shape, ...]:
        return (FREE, FREE, FREE), (FREE, FREE)

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        if x.rank == 3:
            return _fold_time(g, x, self.channels_last)
        g.require_rank(x, 2, 3)
        return _pass_through(g, x)


class FeedForwardToRnn(Layer, dl4j="FeedForwardToRnnPreProcessor"):
    """Joins rows into sequences again, after `RnnToFeedForward`.

    Args:
        channels_last: Whether the sequence has its features on the last axis, and not on axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [T * N, C]. Row t * N + n is step t of row n, and N is that of the network's input.

    Output shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Example:
        >>> both = [layers.RnnToFeedForward(), layers.FeedForwardToRnn(channels_last=True)]
        >>> net = Network.stack(both, input_shape=(3, 5))
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 5, 3)
    """

    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 2)
        return _unfold_time(g, x, self.channels_last)


class _ImageSteps(Layer):
    row_shape: tuple[Count, Count, Count]
    channels_last: bool = False

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"row_shape": _row_shape(config)}


class RnnToCnn(_ImageSteps, dl4j="RnnToCnnPreProcessor"):
    """Makes an image of every step, so that a convolution can take a sequence.

    Args:
        row_shape: The (C, H, W) of an image.
        channels_last: Whether the sequence has its features on the last axis, and not on axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C * H * W, T], or [N, T, C * H * W] with `channels_last`.

    Output shape:
        [T * N, C, H, W]. Step t of row n becomes row t * N + n.

    Example:
        >>> net = Network.stack([layers.RnnToCnn((1, 2, 3))], input_shape=(6, 5))
        >>> ndserve.load(net).predict(np.ones((2, 6, 5)))["output"].shape
        (10, 1, 2, 3)
    """

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        images = _unflatten(g, _fold_time(g, x, self.channels_last), self.row_shape)
        return images.with_mask(images.mask and images.mask.reshape(images.shape[0], 1, 1, 1))


class CnnToRnn(_ImageSteps, dl4j="CnnToRnnPreProcessor"):
    """Flattens images and joins them into sequences again, after `RnnToCnn`.

    Args:
        row_shape: The (C, H, W) of an image.
        channels_last: Whether the sequence has its features on the last axis, and not on axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [T * N, C, H, W]. Row t * N + n is step t of row n, and N is that of the network's input.

    Output shape:
        [N, C * H * W, T], or [N, T, C * H * W] with `channels_last`.

    Example:
        >>> both = [layers.RnnToCnn((1, 2, 3)), layers.CnnToRnn((1, 2, 3))]
        >>> net = Network.stack(both, input_shape=(6, 5))
        >>> ndserve.load(net).predict(np.ones((2, 6, 5)))["output"].shape
        (2, 6, 5)
    """

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        return _unfold_time(g, _flatten(g, x, self.row_shape), self.channels_last)


def _infer_shape(g: Builder, x: Tensor, target: Dims) -> Dims:
    """The target with its -1 worked out, once it is known to hold all of x."""
    message = "cannot reshape {} to {}"
    valid = target.count(-1) <= 1 and all(isinstance(n, Size) or n > 0 or n == -1 for n in target)
    g.require(valid, message, x.shape, target)
    rows, per_row = x.shape[0], math.prod(x.shape[1:])
    # Leaving the rows out of the arithmetic, where that is possible, keeps them recognisable.
    if target[0] == rows:
        total, fixed = per_row, math.prod(n for n in target[1:] if n != -1)
    else:
        total, fixed = rows * per_row, math.prod(n for n in target if n != -1)
    if -1 not in target:
        g.require(equal(total, fixed), message, x.shape, target)
        return target
    missing: Dim = total // fixed
    if target[0] == -1 and per_row % fixed == 0:
        missing = rows * (per_row // fixed)
    else:
        g.require(equal(total % fixed, 0), message, x.shape, target)
    return tuple(missing if n == -1 else n for n in target)


class Reshape(Layer, dl4j=["ReshapePreprocessor", "KerasFlattenRnnPreprocessor"]):
    """Reshapes each row of the batch, in C order.

    Args:
        target_shape: The shape of a row. One size may be -1, and is then inferred.
        input_shape: The shape of a row of the network's input, if that feeds this layer and nothing
            else tells its shape.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any shape that has the right number of values.

    Output shape:
        [N, *target_shape], where N is that of the network's input.

    Example:
        >>> net = Network.stack([layers.Reshape((3, -1))], input_shape=(12,))
        >>> ndserve.load(net).predict(np.ones((2, 12)))["output"].shape
        (2, 3, 4)
    """

    target_shape: tuple[int, ...]
    input_shape: tuple[Count, ...] | None = None

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        if "tslength" in config:
            return {"target_shape": [config["depth"] * config["tslength"]]}
        skip = 1 if config.get("hasminibatchdimension") else 0
        target, source = config["targetshape"][skip:], config.get("inputshape", [])[skip:]
        sound = source and min(source) > 0 and math.prod(source) == math.prod(target)
        return {"target_shape": target, "input_shape": source if sound else None}

    def input_forms(self) -> tuple[Shape, ...]:
        if self.input_shape is None:
            return ()
        shapes = (self.input_shape, (math.prod(self.input_shape),), self.target_shape)
        return tuple(dict.fromkeys((FREE, *shape) for shape in shapes))

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        if x.shape[0] != g.batch:
            g.mixes_rows()
        if any(isinstance(size, Size) for size in x.shape[1:]):
            g.spans_time()
        return x.reshape(*_infer_shape(g, x, (g.batch, *self.target_shape)))


class ReshapeBatch(Layer, dl4j="ReshapeVertex"):
    """Reshapes the whole batch, so the number of rows may change.

    Args:
        new_shape: The shape, with the rows first. One size may be -1, and is then inferred.
        reshape_order: "c" for row-major order, or "f" for column-major.
        mask_shape: The shape that a mask is given. None derives it from `new_shape`.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any shape that has the right number of values.

    Output shape:
        `new_shape`.

    Example:
        >>> net = Network.stack([layers.ReshapeBatch((-1, 3))], input_shape=(6,))
        >>> ndserve.load(net).predict(np.ones((2, 6)))["output"].shape
        (4, 3)
    """

    new_shape: tuple[int, ...]
    reshape_order: Literal["c", "f"] = "c"
    mask_shape: tuple[int, ...] | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        result = self._reshape(g, x, self.new_shape)
        if result.shape[0] != x.shape[0]:
            g.mixes_rows()
        if any(isinstance(size, Size) for size in x.shape[1:]):
            g.spans_time()
        return result.with_mask(x.mask and self._reshape_mask(g, x.mask))

    def _reshape_mask(self, g: Builder, mask: Tensor) -> Tensor:
        new, by_row = self.new_shape, mask.shape[1:] == (1,)
        if self.mask_shape is not None:
            return self._reshape(g, mask, self.mask_shape)
        if by_row and len(new) == 3:
            return self._reshape(g, mask, (new[0], new[2]))
        if by_row or len(new) == 3:
            return mask
        g.require(len(new) > 2, "needs a mask_shape to reshape a mask of shape {}", mask.shape)
        return self._reshape(g, mask, (new[0] * new[2], 1))

    def _reshape(self, g: Builder, x: Tensor, target: tuple[int, ...]) -> Tensor:
        g.require(len(target) > 0, "has an empty shape")
        shape = _infer_shape(g, x, target)
        if self.reshape_order == "c":
            return x.reshape(*shape)
        flipped = x.transpose(*reversed(range(x.rank))).reshape(*reversed(shape))
        return flipped.transpose(*reversed(range(len(shape))))


class Permute(Layer, dl4j="PermutePreprocessor"):
    """Puts the axes in another order.

    Args:
        permutation_indices: The input's axis for each axis of the result. The batch is axis 0, and
            stays first if it is left out.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        Any.

    Output shape:
        The input's sizes, in the new order.

    Example:
        >>> net = Network.stack([layers.Permute((2, 1))], input_shape=(3, 5))
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 5, 3)
    """

    permutation_indices: tuple[Amount, ...]

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        given = self.permutation_indices
        order = given if 0 in given else (0, *given)
        whole = sorted(order) == list(range(x.rank))
        g.require(whole, f"cannot put the axes of shape {{}} in the order {list(order)}", x.shape)
        if order[0] != 0:
            g.mixes_rows()
        return x.transpose(*order)
