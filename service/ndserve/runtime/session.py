"""The onnxruntime sessions, and the one place where their errors become ours."""

import copy
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import lru_cache
from time import perf_counter, thread_time

import numpy as np
import onnx
import onnxruntime as ort

from ndserve.core.card import Shape
from ndserve.core.errors import (
    DeviceError,
    InputError,
    ModelError,
    NdserveError,
    TooLarge,
    Unavailable,
    quoted,
)
from ndserve.core.source import EPSILON, SHAPE_OF, Array, Graph
from ndserve.core.weight_store import releasing_pages
from ndserve.runtime import arena, memory
from ndserve.runtime.cores import count_threads
from ndserve.runtime.devices import CUDA, Device, check_gpu, is_out_of_memory, make_quiet_options
from ndserve.runtime.placement import Placement
from ndserve.transforms.guards import guard_look_ups

_SHAPES_REMEMBERED = 1024
# An array inside a body may start at any byte, and some operators then take five times as long.
_WORTH_ALIGNING = 1 << 14
# Waking threads costs a short run more than they save it, and onnxruntime starts a pool for each
# session: its process-wide pool cannot be kept from spinning. So in a server a graph of this size
# has none until a run has taken this long, and then gets a second session for its long runs.
_SMALL_GRAPH_BYTES, _WIDE_RUN_SECONDS = 8 << 20, 0.005
# This matches a position in onnxruntime's own source, and the C++ signature that follows it.
_SOURCE_POSITION = re.compile(r"\S+\.(?:cc|h|cu|cpp):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?")
_DEVICE_FAULT = re.compile(r"CUDA error|CU[A-Z_]+ failure")
# A message quotes the failed node's name, which may say anything.
_NODE_NAME = re.compile(r"Name:'.*?' Status Message:")
_OLDEST_OPSET = 7
# Each of these makes a rearranged copy of the weights.
_COPYING_OPTIMIZERS = """AttentionFusion ConvAddFusion ConvBNFusion ConvMulFusion
    MatMul_BatchNormalization_Fusion NchwcTransformer""".split()
_WIDENING = ThreadPoolExecutor(1, "ndserve-widen")


class Stop:
    """Ends a run from another thread. It acts between operators, and cannot be unset."""

    __slots__ = ("_options",)

    def __init__(self) -> None:
        self._options = ort.RunOptions()

    def set(self) -> None:
        self._options.terminate = True


class Session:
    """One graph. With `shares_weights`, a large one reads its weights where they lie."""

    def __init__(
        self,
        graph: Graph,
        device: Device,
        arenas: arena.ModelArenas,
        *,
        shares_weights: bool = False,
    ) -> None:
        graph = graph if device.gpu is None else guard_look_ups(graph)
        # The session reads these buffers in place, so they must live as long as it does.
        self._weights = {
            location: array.reshape(-1).view(np.uint8) for location, array in graph.weights.items()
        }
        limits, weights = arenas.limits, memory.count_weight_bytes(graph)
        self._model, self._device, self._arenas = graph.model, device, arenas
        size, is_on_cpu = len(graph.model) + weights, device.gpu is None
        self.shares_weights = shares_weights and is_on_cpu and weights > _SMALL_GRAPH_BYTES
        self._cap = arenas.compute_cap(size)
        is_small = self._cap is not None and is_on_cpu and size <= _SMALL_GRAPH_BYTES
        self._may_widen = is_small and count_threads() > 1
        self._wide: Session | None = None
        self._bytes = memory.estimate_graph_bytes(graph)
        self._bytes += 0 if self.shares_weights else weights
        with releasing_pages(() if self.shares_weights else self._weights.values()):
            self._open(1 if is_small else count_threads())
        self.outputs = graph.outputs
        self.independent_rows = graph.independent_rows
        self.row_mixing = graph.row_mixing
        self.time_axes = graph.time_axes
        self._checks = graph.checks
        find_needs = graph.check

        @lru_cache(_SHAPES_REMEMBERED)
        def check(shapes: tuple[tuple[str, Shape], ...]) -> Mapping[str, Shape]:
            states, least_bytes, largest = find_needs(dict(shapes))
            if least_bytes > limits.max_run_bytes:
                raise limits.refuse("max_run_bytes", f"{largest}, of {least_bytes} bytes")
            return states

        self._check = check

    @property
    def resident_bytes(self) -> int:
        """An estimate, without its runs and any weights that it shares."""
        return self._bytes * (2 if self._wide else 1)

    def _open(self, threads: int) -> None:
        options, cap, device = _make_options(self._weights, threads), self._cap, self._device
        if self.shares_weights:
            _keep_weights_in_place(options)
        placement = None if device.gpu is None else Placement(self._model, options)
        try:
            with nullcontext() if cap is None else arena.cap(options, cap):
                session = ort.InferenceSession(
                    placement.model if placement else self._model,
                    options,
                    device.list_providers(cap),
                    enable_fallback=False,
                )
        except Exception as error:
            raise _explain_load_failure(self._translate_error(error), error, self._model) from None
        if placement and session.get_providers()[0] != CUDA:
            raise DeviceError("onnxruntime fell back from CUDA to the CPU")
        self.cpu_nodes = placement.list_cpu_nodes(session) if placement else []
        self._session = session
        shared = list(self._weights.values()) if self.shares_weights else []
        self._trimmer = None if cap is None else arena.Trimmer(session, device, shared)

    def check(self, feeds: Mapping[str, Array]) -> Mapping[str, Shape]:
        """Refuse shapes that cannot run or are known to need too much; give each state's shape."""
        return self._check(tuple([(name, array.shape) for name, array in feeds.items()]))

    def run_checked(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None, first_row: int
    ) -> list[Array]:
        """As `run`, but it refuses the values that the graph's own checks find wrong."""
        if not self._checks:
            return self.run(values, feeds, stop)
        results = self.run([*values, *self._checks], feeds, stop)
        for refusal, found in zip(self._checks.values(), results[len(values) :], strict=True):
            if (places := np.flatnonzero(found > 0)).size:
                raise InputError(refusal.replace("{row}", str(first_row + places[0])))
        return results[: len(values)]

    def run(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None = None
    ) -> list[Array]:
        for name, array in feeds.items():
            if array.nbytes > _WORTH_ALIGNING and not array.flags.aligned:
                feeds = {**feeds, name: array.copy()}
        # Only a run that can be stopped is off the event loop.
        session = (stop and self._wide) or self
        if stop and session._trimmer:
            with self._arenas.use(session._trimmer):
                return session._run_with_room(values, feeds, stop)
        return session._run_with_room(values, feeds, stop)

    def _run_with_room(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None
    ) -> list[Array]:
        try:
            return self._run(values, feeds, stop)
        except TooLarge:
            if self._trimmer is None:
                raise
        # The arena may have been full of regions that earlier runs left, each too small.
        self._trimmer.trim(feeds)
        return self._run(values, feeds, stop)

    def _run(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None
    ) -> list[Array]:
        options = None if stop is None else stop._options
        started, used = perf_counter(), thread_time() if stop and self._may_widen else None
        try:
            # The public `run` repeats checks that have been made, at a fifth of a small run's time.
            results: list[Array] = self._session._sess.run(values, feeds, options)
        except Exception as error:
            if self._trimmer:
                self._trimmer.trim_soon(feeds, [])
            if options is not None and options.terminate:
                raise Unavailable("the run was stopped") from None
            raise self._translate_error(error) from None
        for item in results:
            if type(item) is not np.ndarray or item.dtype.kind not in "biufO":
                raise InputError("only tensors of real numbers or strings can be returned")
        if used is not None and thread_time() - used > _WIDE_RUN_SECONDS:
            self._may_widen = False
            # Sessions are opened one at a time, so this may wait for another model's whole load.
            _WIDENING.submit(self._widen)
        if self._trimmer and perf_counter() - started > arena.LONG_RUN_SECONDS:
            self._trimmer.trim_soon(feeds, results)
        return results

    def _widen(self) -> None:
        with suppress(NdserveError):
            wide = copy.copy(self)
            wide._open(count_threads())
            self._wide = wide

    def _translate_error(self, error: Exception) -> NdserveError:
        reason, cause = _format_reason(error), _NODE_NAME.sub("", " ".join(str(error).split()))
        if arena.is_full(cause):
            found = "this run needs more bytes of memory than it may"
            return self._arenas.limits.refuse("max_run_bytes", found)
        if isinstance(error, MemoryError) or is_out_of_memory(cause):
            return Unavailable(f"there is not enough memory for this request: {reason}")
        if type(error).__name__ == "EPFail" or _DEVICE_FAULT.search(cause):
            if self._device.gpu is not None:
                check_gpu(self._device.gpu)
            return DeviceError(f"the device failed: {reason}")
        return InputError(f"the model cannot run this input: {reason}")


class BackwardSession(Session):
    """Only a run tells the shapes of a foreign graph's values, so epsilons are checked after it."""

    def __init__(self, graph: Graph, device: Device, arenas: arena.ModelArenas) -> None:
        try:
            super().__init__(graph, device, arenas, shares_weights=True)
        except ModelError as error:
            # The model itself serves, so this is no fault of the server's.
            raise InputError(f"these gradients cannot be computed: {error}") from None

    def run(
        self, values: Sequence[str], feeds: Mapping[str, Array], stop: Stop | None = None
    ) -> list[Array]:
        names = [name.removeprefix(EPSILON) for name in feeds if name.startswith(EPSILON)]
        results = super().run([*values, *(SHAPE_OF + name for name in names)], feeds, stop)
        for name, shape in zip(names, results[len(values) :], strict=True):
            if (sent := list(feeds[EPSILON + name].shape)) != shape.tolist():
                raise InputError(
                    f"the epsilon of {quoted(name)} has shape {sent}; expected {shape.tolist()}, "
                    "which is what predict gives for these inputs"
                )
        return results[: len(values)]


def _make_options(weights: Mapping[str, Array], threads: int) -> ort.SessionOptions:
    options = make_quiet_options(threads)
    # A pattern is kept for each input shape, without bound, and makes a run no quicker.
    options.enable_mem_pattern = False
    if weights:
        key = "session.use_external_initializer_file_buffers_directly"
        options.add_session_config_entry(key, "1")
        options.add_external_initializers_from_files_in_memory(
            list(weights), list(weights.values()), [len(buffer) for buffer in weights.values()]
        )
    return options


def _keep_weights_in_place(options: ort.SessionOptions) -> None:
    options.add_session_config_entry("session.disable_prepacking", "1")
    key = "optimization.disable_specified_optimizers"
    options.add_session_config_entry(key, ";".join(_COPYING_OPTIMIZERS))


def _explain_load_failure(translated: NdserveError, error: Exception, model: bytes) -> NdserveError:
    if isinstance(translated, DeviceError):
        return translated
    reason = translated if isinstance(translated, TooLarge) else _format_reason(error)
    for opset in onnx.load_from_string(model).opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version < _OLDEST_OPSET:
            reason = (
                f"the file has opset {opset.version}, and needs {_OLDEST_OPSET} or later; export "
                f"it again, or convert it with onnx.version_converter ({reason})"
            )
    return ModelError(f"onnxruntime cannot load the graph: {reason}")


def _format_reason(error: Exception) -> str:
    text = _SOURCE_POSITION.sub("", " ".join(str(error).split()))
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)[:1000]
