"""Symbolic tensors, the ONNX builder and the wiring of layers."""

# A layer is written with these.
from ndserve.layers.tracing.builder import Builder as Builder
from ndserve.layers.tracing.component import Activation as Activation
from ndserve.layers.tracing.component import activate as activate
from ndserve.layers.tracing.layer import Amount as Amount
from ndserve.layers.tracing.layer import Amounts as Amounts
from ndserve.layers.tracing.layer import Count as Count
from ndserve.layers.tracing.layer import Counts as Counts
from ndserve.layers.tracing.layer import Layer as Layer
from ndserve.layers.tracing.tensor import Tensor as Tensor
