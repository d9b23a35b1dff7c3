"""Log lines as text or JSON, written by a thread so that a full pipe cannot stall the server."""

import json
import logging
import queue
import sys
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from typing import Any

_MOST_WAITING = 10_000


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        words = [
            _format_time(record),
            record.levelname,
            message if message.isprintable() else repr(message),
        ]
        words += [f"{key}={json.dumps(value)}" for key, value in _get_fields(record).items()]
        # Indented, so that no line of an exception's text can pass for an entry.
        trace = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        return "\n    ".join([" ".join(words), *trace])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _format_time(record),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **_get_fields(record),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Dropping(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


def configure(form: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    # The hub's client would log each request, with any signed address that it is sent on to.
    for name in ("httpx", "httpx2"):
        logging.getLogger(name).setLevel(logging.WARNING)


def write_from_a_thread() -> QueueListener:
    """Stopping the listener writes what is left."""
    root = logging.getLogger()
    [writer] = root.handlers
    lines: queue.Queue[logging.LogRecord] = queue.Queue(_MOST_WAITING)
    handler, listener = _Dropping(lines), QueueListener(lines, writer)
    handler.setFormatter(writer.formatter)
    writer.setFormatter(None)
    root.handlers = [handler]
    listener.start()
    return listener


def _format_time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _get_fields(record: logging.LogRecord) -> dict[str, Any]:
    return {key: value for key, value in getattr(record, "fields", {}).items() if value is not None}
