"""Scaled dot-product attention, on [N, features, T] sequences."""

import math
from collections.abc import Callable
from dataclasses import field

from ndserve.layers._layout import step_mask
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.component import Activation, activate
from ndserve.layers.tracing.layer import Amount, Count, Layer
from ndserve.layers.tracing.sizes import Size
from ndserve.layers.tracing.tensor import Tensor


class _Attention(Layer):
    """With `project_input` the weights are Wq, Wk, Wv [heads, size, n_in], Wo [heads*size, n_out].

    `head_size` is n_out / n_heads unless given.
    """

    n_out: Amount = 0
    n_heads: Amount = 1
    head_size: Amount = field(default=0, kw_only=True)
    project_input: bool = field(default=True, kw_only=True)

    def _bind_keys(
        self, g: Builder, n_queries: int, keys: Tensor, values: Tensor, mask: Tensor | None
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from queries to what they attend to. Everything is [N, T, features]."""
        g.spans_time()
        g.require_shape(values, (*keys.shape[:2], values.shape[2]), "values of shape")
        n_keys, n_values = g.size_of(keys, 2, None), g.size_of(values, 2, None)
        penalty = mask and ((mask - 1.0) * 1e9).unsqueeze(1)
        if not self.project_input:
            g.require(
                n_queries == n_keys, f"has {n_queries} query features but {n_keys} key features"
            )
            return lambda queries: _attend(queries, keys, values, penalty)

        heads = max(self.n_heads, 1)
        size = self.head_size or self.n_out // heads
        g.require(size > 0 and self.n_out > 0, "needs n_out, of at least one for each head")
        to_queries = g.parameter("Wq", heads, size, n_queries)
        head_keys = _split_heads(keys, g.parameter("Wk", heads, size, n_keys))
        head_values = _split_heads(values, g.parameter("Wv", heads, size, n_values))
        to_output = g.parameter("Wo", heads * size, self.n_out)
        head_penalty = penalty and penalty.unsqueeze(1)

        def attend(queries: Tensor) -> Tensor:
            found = _attend(_split_heads(queries, to_queries), head_keys, head_values, head_penalty)
            rows, _, length, _ = found.shape
            return found.transpose(0, 2, 1, 3).reshape(rows, length, heads * size) @ to_output

        return attend


def _to_steps(g: Builder, x: Tensor, features: int | None) -> Tensor:
    g.require_rank(x, 3)
    return x.with_size(1, g.size_of(x, 1, features)).transpose(0, 2, 1)


def _split_heads(x: Tensor, weights: Tensor) -> Tensor:
    """[N, T, features] -> [N, heads, T, size]."""
    heads, size, features = weights.shape
    projected = x @ weights.reshape(heads * size, features).transpose(1, 0)
    return projected.reshape(*x.shape[:2], heads, size).transpose(0, 2, 1, 3)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, penalty: Tensor | None) -> Tensor:
    features = keys.shape[-1]
    assert not isinstance(features, Size)
    scores = queries @ keys.move_axis(-1, -2) / math.sqrt(features)
    scores = scores if penalty is None else scores + penalty
    return scores.apply("Softmax", axis=-1) @ values


class SelfAttention(_Attention, dl4j="SelfAttentionLayer"):
    """[N, n_in, T] -> [N, n_out, T]; the input is the queries, the keys and the values."""

    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        steps = _to_steps(g, x, self.n_in)
        attend = self._bind_keys(g, g.size_of(steps, 2, None), steps, steps, step_mask(g, x, 2))
        return attend(steps).transpose(0, 2, 1).with_mask(x.mask)


class LearnedSelfAttention(_Attention, dl4j="LearnedSelfAttentionLayer"):
    """[N, n_in, T] -> [N, n_out, n_queries]; the queries are the weight Q [1, n_in, n_queries]."""

    n_queries: Count = 1
    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        steps = _to_steps(g, x, self.n_in)
        n_in = g.size_of(steps, 2, None)
        queries = g.parameter("Q", 1, n_in, self.n_queries).transpose(0, 2, 1)
        attend = self._bind_keys(g, n_in, steps, steps, step_mask(g, x, 2))
        return attend(queries).transpose(0, 2, 1).with_mask(None)


class RecurrentAttention(_Attention, dl4j="RecurrentAttentionLayer"):
    """h = activation(x W + b + attention(previous h, the whole input) RW)."""

    activation: Activation | str = "tanh"
    has_bias: bool = True
    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        steps = _to_steps(g, x, self.n_in)
        rows, length, _ = steps.shape
        g.require(self.n_out > 0, "needs n_out")
        z = steps @ g.parameter("W", g.size_of(steps, 2, None), self.n_out)
        recurrent = g.parameter("RW", self.n_out, self.n_out)
        attend = self._bind_keys(g, self.n_out, steps, steps, step_mask(g, x, 2))
        z = z + g.parameter("b", self.n_out) if self.has_bias else z

        def step(states: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
            projected, has_previous = slices
            attended = attend(states[0].unsqueeze(1)).squeeze(1) @ recurrent
            return [activate(self.activation, projected + attended * has_previous)]

        after_the_first = g.full((length - 1, 1), 1.0).pad([(1, 0), (0, 0)])
        start = g.full((rows, self.n_out), 0.0)
        outputs, _ = g.scan(step, [start], [z.transpose(1, 0, 2), after_the_first])
        return outputs.transpose(1, 2, 0).with_mask(x.mask)


class Attention(_Attention, dl4j="AttentionVertex"):
    """Takes queries, keys and values. Masked queries give zero."""

    n_in_queries: Count | None = None
    n_in_keys: Count | None = None
    n_in_values: Count | None = None

    arity = 3

    def emit(self, g: Builder, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        asking = _to_steps(g, queries, self.n_in_queries)
        by_key = _to_steps(g, keys, self.n_in_keys)
        by_value = _to_steps(g, values, self.n_in_values)
        query_mask, key_mask, value_mask = (step_mask(g, x, 2) for x in (queries, keys, values))
        both = key_mask.combine("Min", value_mask) if key_mask and value_mask else None
        mask = both or key_mask or value_mask
        attend = self._bind_keys(g, g.size_of(asking, 2, None), by_key, by_value, mask)
        result = attend(asking).transpose(0, 2, 1).with_mask(query_mask)
        return result if query_mask is None else result * query_mask.unsqueeze(1)
