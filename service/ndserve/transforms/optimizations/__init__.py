"""Rewrites that make a graph quicker or more exact on a CPU."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from onnx import ModelProto

from ndserve.transforms.graphs import set_nodes
from ndserve.transforms.optimizations import channel_softmax, split_convolution, whole_votes


class Optimization(NamedTuple):
    # This gives the indices of the nodes that it would replace.
    find: Callable[[ModelProto], Collection[int]]
    rewrite: Callable[[ModelProto], None]

    def apply(self, model: ModelProto) -> None:
        self.rewrite(model)
        # onnxruntime would run the nodes that are now unread.
        set_nodes(model.graph, model.graph.node)


OPTIMIZATIONS = {
    "channel-softmax": Optimization(channel_softmax.find, channel_softmax.rewrite),
    "split-convolution": Optimization(split_convolution.find, split_convolution.rewrite),
    "whole-votes": Optimization(whole_votes.find, whole_votes.rewrite),
}
