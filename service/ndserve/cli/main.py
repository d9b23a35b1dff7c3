"""Runs the command that the arguments name. Its module is imported only then."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ndserve.cli.flags import build_parsers, read_environment
from ndserve.core.errors import NdserveError

# These commands have a folder of their own.
_FOLDERS = ("export", "load", "run")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    given = list(sys.argv[1:] if arguments is None else arguments)
    parser, commands = build_parsers()
    try:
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
