"""Layers that pick, repeat or reverse the steps of a sequence."""

import numpy as np

from ndserve.layers._dense import require_rows
from ndserve.layers._layout import named_input, step_mask, time_axis
from ndserve.layers.tracing import Builder, Count, Layer, Tensor


def last_step(g: Builder, x: Tensor, mask: Tensor | None, axis: int) -> Tensor:
    """Each row's last unmasked step, or its first step where all are masked."""
    if mask is None:
        # With time first, as a recurrent layer leaves it, its transpose cancels.
        return x.move_axis(axis, 0).take(0, np.array(-1)).with_mask(None)
    index = _ranks(mask).apply("ArgMax", axis=1, keepdims=1, shape=mask.resized(1, 1))
    return _gather_steps(x, index, axis).squeeze(axis).with_mask(None)


def require_a_step(g: Builder, mask: Tensor | None) -> None:
    if mask is not None:
        is_empty = mask.reduce("ReduceMax", [1]).apply("Neg") + 0.5
        g.refuse_rows(is_empty, "has no last step in row {row}, since all of its steps are masked")


def _ranks(mask: Tensor) -> Tensor:
    """1, 2, 3... at the unmasked steps of each row, and 0 at the others."""
    return mask * mask.apply("CumSum", mask.graph.integers([1]).squeeze(0))


def _gather_steps(x: Tensor, index: Tensor, axis: int) -> Tensor:
    shape = x.resized(axis, index.shape[1])
    indices = index.unsqueeze(3 - axis).expand(*shape)
    return x.apply("GatherElements", indices, axis=axis, shape=shape)


def _input_mask(g: Builder, x: Tensor, input_name: str | None, axis: int) -> Tensor | None:
    """The mask of the named network input. With no name DL4J uses none, and we use x's own."""
    g.require_rank(x, 3)
    if input_name is None:
        return None if g.dl4j else step_mask(g, x, axis)
    return step_mask(g, x.with_mask(named_input(g, input_name).mask), axis)


class LastStep(Layer, dl4j="LastTimeStepVertex"):
    """Takes each row's last unmasked step.

    A row whose steps are all masked is refused. In a DL4J file, such a row gives its first step.

    Args:
        mask_array_input_name: The network input whose mask is used. None uses the mask of this
            layer's input, or in a DL4J file no mask.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Output shape:
        [N, C].

    Example:
        >>> net = Network.stack([layers.LastStep()], input_shape=(1, 3))
        >>> inputs = {"input": [[[1, 2, 3]]], "input_mask": [[1, 1, 0]]}
        >>> ndserve.load(net).predict(inputs)["output"].tolist()
        [[2.0]]
    """

    mask_array_input_name: str | None = None
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        axis = time_axis(self.channels_last)
        mask = _input_mask(g, x, self.mask_array_input_name, axis)
        # For a row that is all masked, DL4J's vertex gives the first step.
        if not g.dl4j:
            require_a_step(g, mask)
        return last_step(g, x, mask, axis)


class ReverseTimeSeries(Layer, dl4j="ReverseTimeSeriesVertex"):
    """Reverses the order of the unmasked steps. Masked steps stay in place, and become zero.

    Args:
        mask_array_input_name: The network input whose mask is used. None uses the mask of this
            layer's input, or in a DL4J file no mask.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.ReverseTimeSeries()], input_shape=(1, 3))
        >>> inputs = {"input": [[[1, 2, 3]]], "input_mask": [[1, 1, 0]]}
        >>> ndserve.load(net).predict(inputs)["output"].tolist()
        [[[2.0, 1.0, 0.0]]]
    """

    mask_array_input_name: str | None = None
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.spans_time()
        axis = time_axis(self.channels_last)
        mask = _input_mask(g, x, self.mask_array_input_name, axis)
        if mask is None:
            return x.reverse(axis)
        ranks = _ranks(mask)
        _, latest_first = g.node("TopK", [ranks, g.integers([mask.shape[1]])], 2, axis=1)
        place = (ranks - 1.0).apply("Relu").as_indices()
        source = Tensor(g, latest_first, mask.shape).apply("GatherElements", place, axis=1)
        unmasked = mask.unsqueeze(3 - axis).combine("Greater", 0.0)
        return unmasked.where(_gather_steps(x, source, axis), 0.0).with_mask(x.mask)


class DuplicateToTimeSeries(Layer, dl4j="DuplicateToTimeSeriesVertex"):
    """Repeats each row for every step of a network input, and takes that input's mask.

    Args:
        input_name: The name of a network input of shape [N, C', T] or [N, T].
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C].

    Output shape:
        [N, C, T].

    Example:
        >>> row, series = layers.Input((1,), "row"), layers.Input((1, None), "series")
        >>> net = Network([row, series], layers.DuplicateToTimeSeries("series")(row))
        >>> ndserve.load(net).predict({"row": [[7]], "series": [[[1, 2, 3]]]})["layer0"].tolist()
        [[[7.0, 7.0, 7.0]]]
    """

    input_name: str

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        require_rows(g, x)
        series = named_input(g, self.input_name)
        g.require_rank(series, 2, 3)
        return x.unsqueeze(2).expand(*x.shape, series.shape[-1]).with_mask(series.mask)


class RepeatVector(Layer, dl4j="RepeatVector"):
    """Repeats each row, to make a sequence.

    Args:
        n: The number of steps.
        channels_last: Whether the sequence has its features on the last axis, and not on axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C].

    Output shape:
        [N, C, n], or [N, n, C] with `channels_last`.

    Example:
        >>> net = Network.stack([layers.RepeatVector(3)], input_shape=(1,))
        >>> ndserve.load(net).predict([[7]])["output"].tolist()
        [[[7.0, 7.0, 7.0]]]
    """

    n: Count
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        require_rows(g, x)
        axis = time_axis(self.channels_last)
        single = x.unsqueeze(axis)
        return single.expand(*single.resized(axis, self.n))
