"""The memory behind a session: an arena of its own, with a cap, which is trimmed after long runs.

onnxruntime has no option for either. But a session takes whichever arena is registered with the
process when it is made, and a run can be asked to free the regions that are not in use.
"""

import atexit
import contextlib
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike

from ndserve.core.source import Array
from ndserve.runtime.devices import CPU, Device, make_quiet_options, parse_graph

# A run cannot touch much new memory in less time than this.
LONG_RUN_SECONDS = 0.005

# Steady traffic has to fault its pages in again after each trim, so trims are kept apart.
_TRIM_SECONDS = 5.0
_LARGE_BYTES = 8 << 20
_PRIMER = "primer (float[1] x) => (float[1] y) { y = Neg(x) }"

_Dtypes = Mapping[str, DTypeLike]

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


class Trimmer:
    """Gives a session's idle memory back."""

    def __init__(self, session: ort.InferenceSession, device: Device) -> None:
        self._session = weakref.ref(session)
        self._arenas = "cpu:0" if device.gpu is None else f"cpu:0;gpu:{device.gpu}"
        self._shapes = {
            item.name: [size if isinstance(size, int) else 1 for size in item.shape]
            for item in session.get_inputs()
        }
        self._pending = False

    def trim_soon(self, feeds: Mapping[str, Array], results: Sequence[Array]) -> None:
        dtypes = {name: array.dtype for name, array in feeds.items()}
        self._schedule(dtypes)
        for array in results:
            # A result lives in the arena, and a slow client can hold it past the next trim.
            if array.nbytes >= _LARGE_BYTES:
                weakref.finalize(array, self._schedule, dtypes).atexit = False

    def trim(self, feeds: Mapping[str, Array]) -> None:
        """Start a run that is stopped before its first operator, and frees regions as it ends."""
        options = ort.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", self._arenas)
        options.terminate = True
        with _TRIMMING, contextlib.suppress(Exception):
            if session := self._session():
                session.run(None, feeds, options)

    def _schedule(self, dtypes: _Dtypes) -> None:
        if not self._pending:
            self._pending = True
            timer = threading.Timer(_TRIM_SECONDS, self._trim_with_blanks, [dtypes])
            timer.daemon = True
            timer.start()

    def _trim_with_blanks(self, dtypes: _Dtypes) -> None:
        self._pending = False
        self.trim({name: np.zeros(shape, dtypes[name]) for name, shape in self._shapes.items()})


def _register(most_bytes: int) -> None:
    """To onnxruntime, 0 means no cap."""
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"max_mem": most_bytes}))
