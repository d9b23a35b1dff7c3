"""Rewrites that make a model's plain graph quicker or more exact on a CPU."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import onnx

from ndserve.core.card import Shape
from ndserve.core.source import Graph
from ndserve.transforms.graphs import MALFORMED, set_nodes
from ndserve.transforms.optimizations import (
    channel_softmax,
    first_token,
    split_convolution,
    unfused_normalization,
    whole_votes,
    winograd,
)
from ndserve.transforms.optimizations.draft import GraphDraft

MOST_ADDED_BYTES = 256 << 20

# Each edits the draft, and tells whether it changed anything. They run in this order.
OPTIMIZATIONS: dict[str, Callable[[GraphDraft], bool]] = {
    "unfused-normalization": unfused_normalization.rewrite,
    "channel-softmax": channel_softmax.rewrite,
    "first-token": first_token.rewrite,
    "split-convolution": split_convolution.rewrite,
    "whole-votes": whole_votes.rewrite,
    "winograd": winograd.rewrite,
}


def optimize(
    graph: Graph, usual_shapes: Mapping[str, Shape], most_added_bytes: int = MOST_ADDED_BYTES
) -> tuple[Graph, tuple[str, ...]]:
    """Make the rewrites that pay for inputs of these shapes, and give their names too."""
    draft = GraphDraft(
        onnx.load_from_string(graph.model), graph.weights, usual_shapes, most_added_bytes
    )
    with suppress(*MALFORMED, onnx.shape_inference.InferenceError):
        if names := tuple(_apply_all(draft)):
            draft.drop_unread_weights()
            model = draft.model.SerializeToString()
            return replace(
                graph, model=model, weights=draft.weights, added_bytes=draft.added_bytes
            ), names
    return graph, ()


def _apply_all(draft: GraphDraft) -> Iterator[str]:
    # In float16, other steps would round to answers that differ noticeably.
    if any(x.data_type == onnx.TensorProto.FLOAT16 for x in draft.graph.initializer):
        return
    for name, rewrite in OPTIMIZATIONS.items():
        if rewrite(draft):
            # This sorts the nodes, and drops those that are now unread.
            set_nodes(draft.graph, draft.graph.node)
            yield name
