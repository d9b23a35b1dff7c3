"""Shows what the rewrites make of a graph, and forces Winograd's on layers too small to gain."""

from itertools import cycle
from unittest import mock

import onnx

from ndserve.core.source import Graph
from ndserve.transforms.optimizations import optimize, winograd_tiles
from tests.support.paths import ROOT

SERVING_FLAGS = {"default": (), "forced": ("--plugin", ROOT / "tests/support/forcing_plugin.py")}


def rewrite(model, **shapes):
    graph, _ = optimize(Graph(model.SerializeToString(), {}, True), shapes)
    return onnx.load_from_string(graph.model)


def list_operators(model):
    return [node.op_type for node in model.graph.node]


def force_winograd(sides=(4, 3, 2)):
    """The layers take these sides in turn."""
    return mock.patch.multiple(
        winograd_tiles,
        may_gain=lambda *_: True,
        choose_sides=lambda convs, most_bytes: dict(zip(convs, cycle(sides))),
    )
