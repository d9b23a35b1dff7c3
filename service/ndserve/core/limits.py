"""Every limit on what a caller or a file can make ndserve do. Each is also a flag of `serve`."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from ndserve.core.errors import NdserveError, TooLarge

_MIB, _GIB = 1 << 20, 1 << 30
MOST_FILES = 1024


def _declare(default: float, summary: str) -> Any:
    return field(default=default, metadata={"summary": summary})


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """The most that a caller or a model's file can make a server do.

    Each argument is a positive number, and is also a flag of `ndserve serve`, such as `--max-rows`.

    Args:
        max_body_bytes: The size of a request's body, also after decompression.
        max_header_bytes: The size of a request's line and headers.
        max_nesting: The levels of lists and maps in a body.
        max_list_values: The values that are sent as lists, and not as bytes.
        max_pixels: The pixels in a picture.
        max_rows: The rows in a request.
        max_texts: The texts, pairs or documents in a request.
        max_characters: The characters in a request's texts together.
        max_steps: The steps in a sequence.
        max_run_bytes: The memory that one model's runs may allocate together.
        max_boxes: The boxes of one image that pass the threshold.
        max_queue: The requests that one model holds, waiting or running.
        max_queue_bytes: The bytes that those requests hold.
        max_connections: The open connections to one worker.
        max_entry_bytes: The size of an entry of a model's zip, unpacked.
        max_loads: The models that load at once.
        deadline_seconds: The time from the end of a request's body to its answer.
        client_seconds: How long a client may stall in sending or reading.
        idle_seconds: How long a connection stays open between requests.
        drain_seconds: How long requests may take to finish after SIGTERM.

    Raises:
        NdserveError: If an argument is not a positive, finite number.

    Example:
        >>> import ndserve
        >>> limits = ndserve.Limits(max_rows=256, deadline_seconds=5)
        >>> limits.max_rows, limits.max_queue
        (256, 1024)
    """

    max_body_bytes: int = _declare(256 * _MIB, "a request's body, also after decompression")
    max_header_bytes: int = _declare(64 << 10, "a request's line and headers")
    max_nesting: int = _declare(32, "levels of lists and maps in a body")
    max_list_values: int = _declare(8_000_000, "values sent as lists and not as bytes")
    max_pixels: int = _declare(120_000_000, "pixels in a picture")
    max_rows: int = _declare(65_536, "rows in a request")
    max_texts: int = _declare(2048, "texts, pairs or documents in a request")
    max_characters: int = _declare(64_000_000, "characters in a request's texts together")
    max_steps: int = _declare(100_000, "steps in a sequence")
    max_run_bytes: int = _declare(4 * _GIB, "memory that one model's runs may allocate")
    max_boxes: int = _declare(10_000, "boxes of one image that pass the threshold")
    max_queue: int = _declare(1024, "requests that one model holds, waiting or running")
    max_queue_bytes: int = _declare(_GIB, "bytes that those requests hold")
    max_connections: int = _declare(10_000, "open connections to one worker")
    max_entry_bytes: int = _declare(8 * _GIB, "an entry of a model's zip, unpacked")
    max_loads: int = _declare(2, "models that load at once")
    deadline_seconds: float = _declare(60, "from the end of a request's body to its answer")
    client_seconds: float = _declare(30, "how long a client may stall in sending or reading")
    # This limit has to outlast a proxy's own limit, which is most often 60 s.
    idle_seconds: float = _declare(75, "how long a connection stays open between requests")
    drain_seconds: float = _declare(25, "how long requests may finish after SIGTERM")

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise NdserveError(f"{limit.name} is {value!r}; expected a positive number")

    def refuse(self, name: str, found: str) -> TooLarge:
        """Make the error for `found`, such as "the body has 300 bytes", with the flag to raise."""
        return TooLarge(f"{found}; the limit is {getattr(self, name)} ({to_flag(name)})")


def to_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


DEFAULT_LIMITS = Limits()
# A program that runs a model on its own data has no stranger to guard against.
_UNBOUNDED = "max_rows max_texts max_characters max_steps max_run_bytes max_entry_bytes".split()
OFFLINE_LIMITS = Limits(**dict.fromkeys(_UNBOUNDED, 1 << 62))
