"""Scaled dot-product attention, on [N, features, T] sequences."""

import math
from collections.abc import Callable
from dataclasses import field

from ndserve.layers._layout import step_mask
from ndserve.layers.tracing import Activation, Amount, Builder, Count, Layer, Tensor, activate
from ndserve.layers.tracing.sizes import Size


class _Attention(Layer):
    """The fields and the projections that every attention layer shares."""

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
    """Scaled dot-product attention of a sequence to its own unmasked steps.

    Args:
        n_out: The number of output features. It must be given if `project_input` is set.
        n_heads: The number of attention heads. It applies only if `project_input` is set.
        n_in: The number of input features. None infers it.
        head_size: The number of features in each head. 0 takes n_out // n_heads.
        project_input: Whether queries, keys and values are projected into heads. Without it there
            is one head, and no Wq, Wk, Wv or Wo.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T].

    Output shape:
        [N, n_out, T], or [N, n_in, T] without `project_input`.

    Weights:
        Wq, Wk, Wv: [n_heads, head_size, n_in] each.
        Wo: [n_heads * head_size, n_out].

    Example:
        >>> net = Network.stack([layers.SelfAttention(4, n_heads=2)], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        steps = _to_steps(g, x, self.n_in)
        attend = self._bind_keys(g, g.size_of(steps, 2, None), steps, steps, step_mask(g, x, 2))
        return attend(steps).transpose(0, 2, 1).with_mask(x.mask)


class LearnedSelfAttention(_Attention, dl4j="LearnedSelfAttentionLayer"):
    """Attention of learned queries to the unmasked steps of a sequence.

    Args:
        n_out: The number of output features. It must be given if `project_input` is set.
        n_heads: The number of attention heads. It applies only if `project_input` is set.
        n_queries: The number of queries.
        n_in: The number of input features. None infers it.
        head_size: The number of features in each head. 0 takes n_out // n_heads.
        project_input: Whether queries, keys and values are projected into heads. Without it there
            is one head, and no Wq, Wk, Wv or Wo.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T].

    Output shape:
        [N, n_out, n_queries], or [N, n_in, n_queries] without `project_input`.

    Weights:
        Q: [1, n_in, n_queries].
        Wq, Wk, Wv: [n_heads, head_size, n_in] each.
        Wo: [n_heads * head_size, n_out].

    Example:
        >>> layer = layers.LearnedSelfAttention(4, n_queries=6)
        >>> net = Network.stack([layer], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 6)
    """

    n_queries: Count = 1
    n_in: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        steps = _to_steps(g, x, self.n_in)
        n_in = g.size_of(steps, 2, None)
        queries = g.parameter("Q", 1, n_in, self.n_queries).transpose(0, 2, 1)
        attend = self._bind_keys(g, n_in, steps, steps, step_mask(g, x, 2))
        return attend(queries).transpose(0, 2, 1).with_mask(None)


class RecurrentAttention(_Attention, dl4j="RecurrentAttentionLayer"):
    """A recurrent layer whose last output attends to the whole input.

    Each step gives h = activation(x W + b + attention(previous h, input) RW). The first step has no
    attention term.

    Args:
        n_out: The number of output features, which must be given. Without `project_input` it must
            equal n_in.
        n_heads: The number of attention heads. It applies only if `project_input` is set.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        n_in: The number of input features. None infers it.
        head_size: The number of features in each head. 0 takes n_out // n_heads.
        project_input: Whether queries, keys and values are projected into heads. Without it there
            is one head, and no Wq, Wk, Wv or Wo.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T].

    Output shape:
        [N, n_out, T].

    Weights:
        W: [n_in, n_out].
        RW: [n_out, n_out].
        Wq: [n_heads, head_size, n_out].
        Wk, Wv: [n_heads, head_size, n_in] each.
        Wo: [n_heads * head_size, n_out].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.RecurrentAttention(4, n_heads=2)], input_shape=(3, None))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5)))["output"].shape
        (2, 4, 5)
    """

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
    """Scaled dot-product attention, from three inputs: queries, keys and values.

    A step that is masked in the keys or in the values is skipped, and a masked query gives zero.

    Args:
        n_out: The number of output features. It must be given if `project_input` is set.
        n_heads: The number of attention heads. It applies only if `project_input` is set.
        n_in_queries: The number of features in the queries. None infers it.
        n_in_keys: The number of features in the keys. None infers it.
        n_in_values: The number of features in the values. None infers it.
        head_size: The number of features in each head. 0 takes n_out // n_heads.
        project_input: Whether queries, keys and values are projected into heads. Without it there
            is one head, and no Wq, Wk, Wv or Wo.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in_queries, Tq], [N, n_in_keys, T] and [N, n_in_values, T]. Without `project_input`,
        the queries and the keys must have equally many features.

    Output shape:
        [N, n_out, Tq], or [N, n_in_values, Tq] without `project_input`.

    Weights:
        Wq, Wk, Wv: [n_heads, head_size, features], each with the features of its own input.
        Wo: [n_heads * head_size, n_out].

    Example:
        >>> q, kv = layers.Input((3, None), "q"), layers.Input((6, None), "kv")
        >>> net = Network([q, kv], layers.Attention(4, n_heads=2)(q, kv, kv))
        >>> net.randomize_weights()
        >>> inputs = {"q": np.ones((2, 3, 5)), "kv": np.ones((2, 6, 7))}
        >>> ndserve.load(net).predict(inputs)["layer0"].shape
        (2, 4, 5)
    """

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
