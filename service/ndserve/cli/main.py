"""The command line's arguments. Each command's module is imported only when it runs."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ndserve.cli.flags.load import add_load_flags
from ndserve.cli.flags.models import add_explain_flags, add_export_flags, add_run_flags
from ndserve.cli.flags.serve import add_flags, from_environment
from ndserve.core import __version__
from ndserve.core.errors import NdserveError

# The commands that have a folder of their own.
_FOLDERS = ("export", "load", "run")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see `{self.prog} --help`)\n")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    given = list(sys.argv[1:] if arguments is None else arguments)
    parser, commands = parsers()
    try:
        if not given or given[0] not in commands:
            parser.parse_args(given or ["--help"])
        command, *rest = given
        defaults = from_environment(commands[command], rest) if command == "serve" else ()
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


def parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="ndserve", description="Serve Deeplearning4j and ONNX models.")
    parser.add_argument("--version", action="version", version=f"ndserve {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> _Parser:
        sub = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == "load":
            return sub
        if name != "serve":
            sub.add_argument("model", type=Path, metavar="MODEL", help="a model file or folder")
        _repeatable(sub, "--set", "KEY=VALUE", "a key of model.toml, such as normalize=false")
        _repeatable(sub, "--plugin", "MODULE", "a module or .py file with custom layers or steps")
        return sub

    add_flags(command("serve", "Serve models over HTTP."))

    inspect = command("inspect", "Show a model's inputs, outputs, layers and scaling.")
    inspect.add_argument("--json", action="store_true", help="print the metadata as JSON")

    add_export_flags(command("export", "Write a model as an ONNX file."))
    add_run_flags(command("run", "Run a model on a CSV, arrays or a folder of pictures."))
    add_explain_flags(command("explain", "Show why a model gave a class or a box."))
    add_load_flags(command("load", "Load-test a model on a running server."))
    return parser, dict(subparsers.choices)


def _repeatable(parser: _Parser, flag: str, metavar: str, summary: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)
