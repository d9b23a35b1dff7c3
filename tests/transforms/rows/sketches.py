"""Builds small graphs by calling operators, and runs them to see whether their rows mix."""

import itertools

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

FLOAT, INT32, INT64, BOOL = (
    TensorProto.FLOAT,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.BOOL,
)
END = 2**63 - 1
_TEXTS = ["good", "", "the", "bad bad film", "Good film", "good"]
_FAILURES = (errors.Fail, errors.InvalidArgument, errors.RuntimeException)


class Sketch:
    """`g.Softmax(x, axis=1)` adds a node. Numbers, lists and arrays become constants."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.inputs, self.constants = opset, [], [], []
        self._names = (f"v{number}" for number in itertools.count())
        self._random = np.random.default_rng(0)

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            inputs = [x if isinstance(x, str) else self.store(x) for x in inputs]
            names = [next(self._names) for _ in range(outputs)]
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def input(self, *shape, dtype=FLOAT):
        self.inputs.append(helper.make_tensor_value_info(next(self._names), dtype, shape))
        return self.inputs[-1].name

    def store(self, value):
        array = np.asarray(value)
        array = array.astype("float32") if array.dtype == "float64" else array
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.store(self._random.normal(size=shape))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def count(self, x, axis):
        return self.Range(0, self.size(x, axis), 1)

    def join(self, *sizes):
        """A shape, put together as exporters do it."""
        return self.Concat(*(self.Unsqueeze(size, [0]) for size in sizes), axis=0)

    def finish(self, *outputs):
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", self.inputs, ends, self.constants)
        versions = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 3}
        opsets = [helper.make_opsetid(*item) for item in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def observe(model, length=3):
    """Give "apart" or "mixed", or "broken" if the graph runs on no batch at all.

    Free sizes past the first are `length`, and one of the batches is as large by chance.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except _FAILURES:
        return "broken"
    random, feeds = np.random.default_rng(1), {}
    for x in model.graph.input:
        kind = x.type.tensor_type
        shape = [6, *(size.dim_value or length for size in kind.shape.dim[1:])]
        values = (
            random.normal(size=shape) if kind.elem_type == FLOAT else random.integers(0, 2, shape)
        )
        if kind.elem_type == TensorProto.STRING:
            values = np.resize(_TEXTS, shape)
        feeds[x.name] = values.astype(helper.tensor_dtype_to_np_dtype(kind.elem_type))

    def run(start, stop):
        try:
            return session.run(None, {name: x[start:stop] for name, x in feeds.items()})
        except _FAILURES:
            return None

    alone = [run(row, row + 1) for row in range(6)]
    for rows in (2, 3, 4, 6):
        joined = run(0, rows)
        if (joined is None) != (None in alone[:rows]):
            return "mixed"
        for position, y in enumerate(joined or ()):
            parts = [outputs[position] for outputs in alone[:rows]]
            if y.shape[:1] != (rows,) or any(x.shape != (1, *y.shape[1:]) for x in parts):
                return "mixed"
            if not _are_alike(y, np.concatenate(parts)):
                return "mixed"
    return "broken" if None in alone else "apart"


def _are_alike(a, b):
    if a.dtype == object:
        return np.array_equal(a, b)
    return np.allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=True)
