"""The memory behind a session: an arena of its own, with a cap, which is trimmed after long runs.

onnxruntime has no option for either. But a session takes whichever arena is registered with the
process when it is made, and a run can be asked to free the regions that are not in use. An arena
cannot be registered twice, so a model's sessions cannot share one, and take turns instead.
"""

import atexit
import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike

from ndserve.core.limits import OFFLINE_LIMITS, Limits
from ndserve.core.source import Array
from ndserve.core.weight_store import release_pages
from ndserve.runtime.devices import CPU, Device, make_quiet_options, parse_graph
from ndserve.runtime.memory import measure_resident, trim_heap

# A run cannot touch much new memory in less time than this.
LONG_RUN_SECONDS = 0.005

# Steady traffic has to fault its pages in again after each trim, so trims are kept apart.
_TRIM_SECONDS = 5.0
_LARGE_BYTES = 8 << 20
# An arena also holds the weights, as given and as rearranged, and grows by whole regions.
_WEIGHT_COPIES, _SPARE_BYTES = 3, 4 << 20
# The sessions that are not running may keep this share of the limit, since trimming them at every
# change of session would slow mixed traffic by a quarter.
_IDLE_SHARE = 1 / 16
_PRIMER = "primer (float[1] x) => (float[1] y) { y = Neg(x) }"

_REGISTERING = threading.Lock()
_TRIMMING = threading.Lock()
# A daemon thread that is inside onnxruntime when Python exits would abort the process.
atexit.register(_TRIMMING.acquire)


@contextlib.contextmanager
def cap(options: ort.SessionOptions, most_bytes: int) -> Iterator[None]:
    """The session that is made inside, with these options, gets a new arena of that size."""
    primer_options = make_quiet_options(threads=1)
    for item in (options, primer_options):
        item.add_session_config_entry("session.use_env_allocators", "1")
    with _REGISTERING:
        _register(most_bytes)
        try:
            # An arena never frees its first region, so a small run must come before any large one.
            primer = ort.InferenceSession(parse_graph(_PRIMER), primer_options, providers=[CPU])
            primer.run(None, {"x": np.zeros(1, np.float32)})
            yield
        finally:
            # Otherwise the process would keep the arena alive after its session has gone.
            _register(0)


def is_full(reason: str) -> bool:
    """Whether an error says that the cap was reached, and not that the machine is out of memory."""
    return "is smaller than requested bytes" in reason


class ModelArenas:
    """Keeps the runs of all of a model's sessions within one `max_run_bytes`."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._trimmers = weakref.WeakSet[Trimmer]()
        self._changed = threading.Condition()
        self._active: Trimmer | None = None
        self._runs = 0

    def compute_cap(self, weights: int) -> int | None:
        """None outside a server, where the host program's onnxruntime is left as it is."""
        if self.limits.max_run_bytes >= OFFLINE_LIMITS.max_run_bytes:
            return None
        return int(self.limits.max_run_bytes) + _WEIGHT_COPIES * weights + _SPARE_BYTES

    @contextlib.contextmanager
    def use(self, trimmer: "Trimmer") -> Iterator[None]:
        """Wait until no other session runs, and have the others give back what they hold."""
        with self._changed:
            self._changed.wait_for(lambda: self._active in (None, trimmer))
            self._active, self._runs = trimmer, self._runs + 1
            self._trimmers.add(trimmer)
            others = [other for other in self._trimmers if other.grown and other is not trimmer]
        before = 0
        try:
            if sum(other.grown for other in others) > self.limits.max_run_bytes * _IDLE_SHARE:
                for other in others:
                    other.trim_with_blanks()
                if trimmer.is_on_cpu:
                    # If this run reused the freed pages, its growth would not show.
                    trim_heap()
            before = measure_resident() if trimmer.is_on_cpu else 0
            yield
        finally:
            # What cannot be measured, as on a GPU, may be all that the arena allows.
            trimmer.grown += max(0, measure_resident() - before) if before else math.inf
            with self._changed:
                self._runs -= 1
                self._active = trimmer if self._runs else None
                self._changed.notify_all()


class Trimmer:
    """Gives a session's idle memory back, with the pages of any weights that it shares."""

    def __init__(self, session: ort.InferenceSession, device: Device, shared: list[Array]) -> None:
        self._session, self._shared = weakref.ref(session), shared
        self.is_on_cpu = device.gpu is None
        # The process has grown by this much during the session's runs, since it was last trimmed.
        self.grown = 0.0
        self._dtypes: Mapping[str, DTypeLike] = {}
        self._arenas = "cpu:0" if device.gpu is None else f"cpu:0;gpu:{device.gpu}"
        self._shapes = {
            item.name: [size if isinstance(size, int) else 1 for size in item.shape]
            for item in session.get_inputs()
        }
        self._pending = False

    def trim_soon(self, feeds: Mapping[str, Array], results: Sequence[Array]) -> None:
        self._dtypes = {name: array.dtype for name, array in feeds.items()}
        self._schedule()
        for array in results:
            # A result lives in the arena, and a slow client can hold it past the next trim.
            if array.nbytes >= _LARGE_BYTES:
                weakref.finalize(array, self._schedule).atexit = False

    def trim(self, feeds: Mapping[str, Array]) -> None:
        """Start a run that is stopped before its first operator, and frees regions as it ends."""
        options = ort.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", self._arenas)
        options.terminate = True
        with _TRIMMING, contextlib.suppress(Exception):
            if session := self._session():
                self.grown = 0
                session.run(None, feeds, options)

    def trim_with_blanks(self) -> None:
        """It does nothing before a long run, when there is nothing to free."""
        if dtypes := self._dtypes:
            self.trim({name: np.zeros(shape, dtypes[name]) for name, shape in self._shapes.items()})

    def _schedule(self) -> None:
        if not self._pending:
            self._pending = True
            timer = threading.Timer(_TRIM_SECONDS, _trim_if_alive, [weakref.ref(self)])
            timer.daemon = True
            timer.start()

    def trim_on_schedule(self) -> None:
        self._pending = False
        self.trim_with_blanks()
        release_pages(self._shared)


def _trim_if_alive(reference: "weakref.ref[Trimmer]") -> None:
    """A timer must not keep an unloaded model's weights."""
    if trimmer := reference():
        trimmer.trim_on_schedule()


def _register(most_bytes: int) -> None:
    """To onnxruntime, 0 means no cap."""
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"max_mem": most_bytes}))
