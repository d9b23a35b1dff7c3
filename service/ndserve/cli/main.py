"""Runs the command that the arguments name. Its module is imported only then."""

import importlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from ndserve.cli.flags import build_parsers, read_environment
from ndserve.core.atomic import name_full_disk
from ndserve.core.errors import NdserveError

# These commands have a folder of their own.
_FOLDERS = ("export", "load", "run")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    given = list(sys.argv[1:] if arguments is None else arguments)
    parser, commands = build_parsers()
    try:
        with _check_printing():
            if not given or given[0] not in commands:
                parser.parse_args(given or ["--help"])
            command, *rest = given
            defaults = read_environment(commands[command], rest) if command == "serve" else ()
            options = commands[command].parse_intermixed_args([*defaults, *rest])
            module = f"{command}.command" if command in _FOLDERS else command
            sys.exit(importlib.import_module(f"ndserve.cli.{module}").main(options))
    except NdserveError as error:
        sys.exit(f"ndserve: error: {error}")
    except BrokenPipeError:
        os._exit(1)
    except OSError as error:
        sys.exit(f"ndserve: error: {error.filename or given[0]}: {error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(130)


@contextmanager
def _check_printing() -> Iterator[None]:
    """Every file that a command writes names itself when it is full, which leaves this stream."""
    stream = sys.stdout
    if stream is sys.__stdout__ and stream and isinstance(stream.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, the part of a write that did not fit would be lost in silence.
        buffer = io.BufferedWriter(io.FileIO(stream.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
    with name_full_disk("standard output"):
        try:
            yield
        finally:
            try:
                print(end="", flush=True)
            except OSError:
                # Python would try again as it exits, and print an error of its own.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
                raise
