"""One onnxruntime session, and the one place where its errors become ours."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import onnxruntime as ort

from ndserve.card import Shape
from ndserve.errors import DeviceError, InputError, ModelError, NdserveError, Unavailable
from ndserve.runtime.devices import CUDA, PROVIDERS, Chosen, thread_count
from ndserve.source import Array, Graph

_FATAL_ONLY = 4
_SHAPES_REMEMBERED = 1024
# The position in onnxruntime's own source, and the C++ signature that follows it.
_SOURCE_POSITION = re.compile(r"\S+\.(?:cc|h|cu|cpp):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?")


class Stop:
    """Ends a run from another thread. It acts between operators, and cannot be unset."""

    __slots__ = ("_options",)

    def __init__(self) -> None:
        self._options = ort.RunOptions()

    def set(self) -> None:
        self._options.terminate = True


class Session:
    def __init__(self, graph: Graph, device: Chosen) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = thread_count()
        options.log_severity_level = _FATAL_ONLY
        # Idle threads would otherwise spin, and keep a core busy between requests.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if graph.folder is not None:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(graph.folder))
        # The session reads these buffers in place, so they must live as long as it does.
        self._weights = [array.reshape(-1).view(np.uint8) for array in graph.weights.values()]
        if self._weights:
            key = "session.use_external_initializer_file_buffers_directly"
            options.add_session_config_entry(key, "1")
            options.add_external_initializers_from_files_in_memory(
                list(graph.weights), self._weights, [len(buffer) for buffer in self._weights]
            )
        try:
            self._session = ort.InferenceSession(
                graph.model, options, providers=PROVIDERS[device], enable_fallback=False
            )
        except Exception as error:
            raise ModelError(f"onnxruntime cannot load the graph: {_reason(error)}") from None
        if device == "cuda" and self._session.get_providers()[0] != CUDA:
            raise DeviceError("onnxruntime fell back from CUDA to the CPU")

        self.outputs = graph.outputs
        self.independent_rows = graph.independent_rows
        self.time_axes = graph.time_axes
        check = graph.check
        self._check = lru_cache(_SHAPES_REMEMBERED)(lambda shapes: check(dict(shapes)))

    def check(self, feeds: Mapping[str, Array]) -> Mapping[str, Shape]:
        """Refuse shapes that cannot run, and give the shape of each state."""
        return self._check(tuple([(name, array.shape) for name, array in feeds.items()]))

    def run(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None = None
    ) -> list[Array]:
        options = None if stop is None else stop._options
        try:
            results: list[Array] = self._session.run(values, feeds, options)
        except Exception as error:
            if options is not None and options.terminate:
                raise Unavailable("the run was stopped") from None
            raise _translated(error) from None
        if not all(isinstance(item, np.ndarray) and item.dtype.kind in "biuf" for item in results):
            raise InputError("only tensors of real numbers can be returned")
        return results


def _translated(error: Exception) -> NdserveError:
    reason = _reason(error)
    if isinstance(error, MemoryError) or "allocate" in reason or "bad_alloc" in reason:
        return Unavailable(f"there is not enough memory for this request: {reason}")
    if type(error).__name__ == "EPFail" or re.search(r"(CUDA|CUDNN|CUBLAS) failure", reason):
        return DeviceError(f"the device failed: {reason}")
    return InputError(f"the model cannot run this input: {reason}")


def _reason(error: Exception) -> str:
    text = _SOURCE_POSITION.sub("", " ".join(str(error).split()))
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)[:1000]
