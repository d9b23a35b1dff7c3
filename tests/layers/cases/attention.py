"""Attention and capsule layers."""

from ndserve import layers as L

from ..case import graph, stack
from ..drawing import Axis, C, H, T, W, scaled

QUERIES = Axis("Q", range(6, 10))
MEAN = L.GlobalPooling("avg")
# Large inputs keep the attention far from uniform.
SHARP = {"values": scaled(2)}
VERTEX_MASKS = [
    {"q": (QUERIES,), "k": (T,), "v": (T,)},
    {"q": (QUERIES,)},
    {"k": (T,)},
    {"v": (T,)},
]


def vertex(name, layer, sizes):
    shapes = dict(zip("qkv", zip(sizes, (QUERIES, T, T), strict=True), strict=True))
    return graph(name, lambda q, k, v: MEAN(layer(q, k, v)), shapes, *VERTEX_MASKS, **SHARP)


CASES = [
    stack([L.SelfAttention(8, 2), MEAN], (C, T), (T,), **SHARP),
    stack(L.SelfAttention(8, 3, head_size=5), (C, T), (T,), **SHARP),
    stack(L.SelfAttention(project_input=False), (C, T), (T,)),
    stack([L.LearnedSelfAttention(8, 2, n_queries=3), MEAN], (C, T), (T,), **SHARP),
    stack(L.LearnedSelfAttention(n_queries=8, project_input=False), (C, T), (T,)),
    stack([L.RecurrentAttention(8, 2), MEAN], (C, T), (T,), **SHARP),
    stack(L.RecurrentAttention(8, 3, "softsign", has_bias=False, head_size=2), (C, T), (T,)),
    stack(L.RecurrentAttention(3, project_input=False), (3, T), (T,)),
    stack(L.RecurrentAttention(8, 2), (C, 1)),
    vertex("attention-projected", L.Attention(8, 2), (2, 3, 6)),
    vertex("attention-plain", L.Attention(project_input=False), (3, 3, 6)),
    stack(L.PrimaryCapsules(4, 2, (2, 3)), (C, H, W)),
    stack(L.PrimaryCapsules(3, 2, 3, (1, 2), padding=1, dilation=2, use_relu=True), (C, H, W)),
    stack(
        L.PrimaryCapsules(3, 2, 3, mode="same", has_bias=False, use_relu=True, leak=0.2), (C, H, W)
    ),
    stack(L.Capsules(3, 8), (T.fixed, C), values=scaled(8)),
    stack(L.Capsules(3, 8, routings=1), (T.fixed, C)),
    stack(L.Capsules(3, 8, routings=2, has_bias=True), (T.fixed, C), values=scaled(8)),
    stack(L.CapsuleStrength(), (T, C)),
    stack([L.PrimaryCapsules(4, 2, 3), L.Capsules(3, 6), L.CapsuleStrength()], (C, 7, 9)),
]
