"""Measures and trims the process's memory, and estimates a graph's part of it."""

import ctypes
import math
import mmap
import platform
from pathlib import Path

import onnx

from ndserve.core.source import Graph
from ndserve.core.weight_store import is_on_disk
from ndserve.transforms.optimizations import MOST_ADDED_BYTES

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_STATUS = Path("/proc/self/statm")
# A session's tables and threads, and its graph as bytes, as messages and as onnxruntime's objects.
_SESSION_BYTES, _GRAPH_COPIES = 1 << 19, 4
# Trees are lists of short values, which take more as objects, and as much again to be read.
_ESTIMATOR_COPIES, _ESTIMATOR_DOMAIN = 9, b"ai.onnx.ml"
# onnxruntime holds up to this many more copies of convolutions' weights as it rearranges them.
_KERNEL_COPIES = 3


class MemoryAllowance:
    """The memory that whoever holds a model allows it. This one has no budget."""

    # Rewrites may add this much to its weights.
    most_added_bytes = MOST_ADDED_BYTES

    def prepare_for(self, graph: Graph) -> None:
        """Make room for a session of the plain graph, or raise to refuse it."""

    def note_growth(self) -> None:
        """A variant has been built."""


def measure_resident() -> int:
    """Give 0 on a system without /proc."""
    try:
        return int(_STATUS.read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def trim_heap() -> None:
    # glibc keeps freed memory in its arenas until it is asked.
    if GLIBC:
        GLIBC.malloc_trim(0)


def estimate_graph_bytes(graph: Graph) -> int:
    """Estimate what a session takes beside its large weights."""
    copies = _ESTIMATOR_COPIES if _ESTIMATOR_DOMAIN in graph.model else _GRAPH_COPIES
    return _SESSION_BYTES + copies * len(graph.model)


def estimate_resident_bytes(graph: Graph) -> int:
    """Estimate a model that has only this graph."""
    return estimate_graph_bytes(graph) + count_weight_bytes(graph) + count_held_bytes(graph)


def estimate_transient_bytes(graph: Graph) -> int:
    """Estimate what a session takes only while it is made."""
    if _ESTIMATOR_DOMAIN in graph.model:
        return estimate_graph_bytes(graph)
    tensors = onnx.load_from_string(graph.model).graph.initializer
    return _KERNEL_COPIES * sum(4 * math.prod(x.dims) for x in tensors if len(x.dims) > 2)


def count_weight_bytes(graph: Graph) -> int:
    return sum(array.nbytes for array in graph.weights.values())


def count_held_bytes(*graphs: Graph) -> int:
    """Count the weights of one model's graphs that no disk holds for it."""
    arrays = {key: array for graph in graphs for key, array in graph.weights.items()}
    return sum(array.nbytes for array in arrays.values() if not is_on_disk(array))
