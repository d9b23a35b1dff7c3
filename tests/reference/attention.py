"""Scaled dot-product attention on [N, features, T], one row and one head at a time."""

import numpy as np

from .activations import activate, softmax
from .dense import bias
from .dispatch import general_rule, rule
from .layout import masked


def _attend(layer, w, queries, keys, values, mask):
    if mask is None:
        mask = np.ones((len(keys), keys.shape[2]))
    rows = []
    for q, k, v, kept in zip(queries, keys, values, mask, strict=True):
        if layer.project_input:
            heads = [
                _one_head(w["Wq"][h] @ q, w["Wk"][h] @ k, w["Wv"][h] @ v, kept)
                for h in range(layer.n_heads)
            ]
            rows.append(w["Wo"].T @ np.concatenate(heads))
        else:
            rows.append(_one_head(q, k, v, kept))
    return np.stack(rows)


def _one_head(queries, keys, values, kept):
    scores = keys.T @ queries / np.sqrt(len(keys)) + (kept[:, None] - 1) * 1e9
    return values @ softmax(scores, axis=0)


@rule("SelfAttention")
def self_attention(layer, w, x, mask):
    return _attend(layer, w, x, x, x, mask), mask


@rule("LearnedSelfAttention")
def learned_self_attention(layer, w, x, mask):
    return _attend(layer, w, w["Q"].repeat(len(x), axis=0), x, x, mask), None


@rule("RecurrentAttention")
def recurrent_attention(layer, w, x, mask):
    steps = []
    for t in range(x.shape[2]):
        z = x[:, :, t] @ w["W"] + bias(layer, w)
        if steps:
            z = z + _attend(layer, w, steps[-1][:, :, None], x, x, mask)[:, :, 0] @ w["RW"]
        steps.append(activate(layer.activation, z))
    return np.stack(steps, axis=2), mask


@general_rule("Attention")
def attention(layer, w, inputs, masks, feeds):
    query_mask, *others = masks
    given = [mask for mask in others if mask is not None]
    y = _attend(layer, w, *inputs, np.min(given, axis=0) if given else None)
    return masked(y, query_mask), query_mask
