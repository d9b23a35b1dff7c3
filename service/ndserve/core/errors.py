"""Every error that ndserve raises on purpose, each with the HTTP status that it becomes.

NdserveError
├── ModelError            a model cannot be loaded or built
├── StepError             a processing step has a fault
├── DeviceError           the device that was asked for does not work
├── Unavailable           the model is loading or has failed, or the server is stopping
│   ├── Overloaded
│   └── Unreachable       a client got no answer at all
├── DeadlineMissed
└── InputError            the caller's request is wrong
    ├── Abandoned
    ├── Forbidden
    ├── NotFound
    ├── SlowClient
    ├── Unauthorized
    ├── StateConflict
    ├── TooLarge
    └── UnsupportedMedia
"""

import difflib
import json
import re
from collections.abc import Iterable
from tokenize import TokenError

# NumPy evaluates a .npy's header as a Python literal, and lets through whatever that raises.
NPY_ERRORS = (
    ValueError, TypeError, LookupError, OverflowError, MemoryError, RecursionError, SyntaxError,
    TokenError,
)  # fmt: skip


class NdserveError(Exception):
    """The message says what is wrong and what was expected."""

    status = 500
    # The metrics count the error under this label.
    reason = "internal"


class ModelError(NdserveError):
    """A model's file, settings or layers are wrong."""


class StepError(NdserveError):
    """A processing step raised an exception, or gave something that is not an array.

    Its first argument is for a server's caller, and its second holds the details.
    """

    def __str__(self) -> str:
        return ": ".join(self.args)


class DeviceError(NdserveError):
    """The device that was asked for does not work."""


class Unavailable(NdserveError):
    status, reason = 503, "unavailable"


class Overloaded(Unavailable):
    reason = "overload"


class Unreachable(Unavailable):
    """A client could not connect, or lost its connection."""


class DeadlineMissed(NdserveError):
    status, reason = 504, "deadline"


class InputError(NdserveError):
    """An input does not fit the model."""

    status, reason = 400, "bad_request"


class Abandoned(InputError):
    # No caller sees this status. It is the one that nginx logs.
    status, reason = 499, "abandoned"


class Unauthorized(InputError):
    status, reason = 401, "unauthorized"


class Forbidden(InputError):
    status, reason = 403, "unauthorized"


class SlowClient(InputError):
    status, reason = 408, "slow_client"


class NotFound(InputError):
    status, reason = 404, "not_found"


class StateConflict(InputError):
    status = 409


class TooLarge(InputError):
    status, reason = 413, "too_large"


class UnsupportedMedia(InputError):
    status = 415


def quoted(text: object, limit: int = 120) -> str:
    """A caller's text, escaped and cut short so that it is safe in a message or a log."""
    shown = repr(text)
    return shown if len(shown) <= limit else f"{shown[:limit]}..."


def make_printable(text: str) -> str:
    """A file's name need not be UTF-8, and an answer has to be."""
    return text.encode(errors="backslashreplace").decode()


def format_toml_key(name: str) -> str:
    """A name as a suggested line of model.toml has to spell it."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def listed(names: Iterable[str], limit: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return (", ".join(map(quoted, names[:limit])) or "none") + more


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`, with the nearest that is."""
    known = list(known)
    by_lower_case = {item.lower(): item for item in known}
    nearest = difflib.get_close_matches(name[:200].lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" (did you mean {quoted(by_lower_case[nearest[0]])}?)" if nearest else ""
    return f"unknown {kind} {quoted(name)}{hint}; expected one of: {listed(known)}"
