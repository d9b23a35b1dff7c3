"""Every limit on what a caller or a file can make ndserve do. Each is also a flag of `serve`."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from ndserve.core.errors import NdserveError, TooLarge

_MIB, _GIB = 1 << 20, 1 << 30


def _limit(default: float, summary: str) -> Any:
    return field(default=default, metadata={"summary": summary})


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    max_body_bytes: int = _limit(256 * _MIB, "a request's body, also after decompression")
    max_header_bytes: int = _limit(64 << 10, "a request's line and headers")
    max_nesting: int = _limit(32, "levels of lists and maps in a body")
    max_list_values: int = _limit(8_000_000, "values sent as lists and not as bytes")
    max_pixels: int = _limit(120_000_000, "pixels in a picture")
    max_rows: int = _limit(65_536, "rows in a request")
    max_steps: int = _limit(100_000, "steps in a sequence")
    max_run_bytes: int = _limit(4 * _GIB, "memory that one run may allocate")
    max_boxes: int = _limit(10_000, "boxes of one image that pass the threshold")
    max_queue: int = _limit(1024, "requests that one model holds, waiting or running")
    max_queue_bytes: int = _limit(_GIB, "bytes that those requests hold")
    max_connections: int = _limit(10_000, "open connections to one worker")
    max_entry_bytes: int = _limit(8 * _GIB, "an entry of a model's zip, unpacked")
    max_loads: int = _limit(2, "models that load at once")
    deadline_seconds: float = _limit(60, "from the end of a request's body to its answer")
    client_seconds: float = _limit(30, "how long a client may stall in sending or reading")
    # It has to outlast a proxy's own limit, which is most often 60 s.
    idle_seconds: float = _limit(75, "how long a connection stays open between requests")
    drain_seconds: float = _limit(25, "how long requests may finish after SIGTERM")

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise NdserveError(f"{limit.name} is {value!r}; expected a positive number")

    def exceeded(self, name: str, found: str) -> TooLarge:
        """The refusal for `found`, such as "the body has 300 bytes", with the flag to raise."""
        return TooLarge(f"{found}; the limit is {getattr(self, name)} ({flag_of(name)})")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


DEFAULT_LIMITS = Limits()
# A program that runs a model on its own data has no stranger to guard against.
OFFLINE_LIMITS = Limits(
    max_rows=1 << 62, max_steps=1 << 62, max_run_bytes=1 << 62, max_entry_bytes=1 << 62
)
