"""The flags of `ndserve serve`, each of which is also an NDSERVE_* variable."""

import argparse
import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path

from ndserve.core.limits import Limits, flag_of

_UNITS = {"": 1} | {
    f"{letter}{suffix}": base**power
    for power, letter in enumerate("kmgt", 1)
    for base, suffixes in ((1000, ("", "b")), (1024, ("i", "ib")))
    for suffix in suffixes
}


def add_flags(serve: argparse.ArgumentParser) -> None:
    serve.epilog = "Each flag is also a variable: NDSERVE_PORT, NDSERVE_STRICT_READY and so on."
    flag = serve.add_argument
    flag("paths", nargs="*", metavar="PATH", help="a model file, folder or repository (examples)")
    flag("--host", default="127.0.0.1", help="the address to bind (127.0.0.1)")
    flag("--port", type=_port, default=8080, help="0 takes a free one (8080)")
    flag("--grpc-port", type=_port, metavar="PORT", help="serve V2 over gRPC here too (off)")
    flag("--device", default="auto", help="auto, cpu, cuda or cuda:N (auto)")
    flag("--name", help="serve the one model under this name")
    flag("--strict-ready", action="store_true", help="ready only if all models are")
    flag("--workers", type=_amount, default=1, metavar="N", help="processes (1)")
    flag("--watch", action="store_true", help="load, replace and unload models as their files do")
    flag("--watch-seconds", type=_seconds, default=1.0, metavar="S", help="between looks (1)")
    flag("--no-fast-path", action="store_true", help="send every request through ASGI")

    flag = serve.add_argument_group("access").add_argument
    for name, metavar, summary in (
        ("--api-key", "KEY", "needed by all but the probes, /docs and the console's page"),
        ("--admin-key", "KEY", "for the admin routes; it serves as an API key too"),
        ("--cors-origin", "ORIGIN", "let pages from here call the API"),
    ):
        flag(name, action="append", default=[], metavar=metavar, help=f"{summary}; may repeat")
    flag("--no-explain", action="store_true", help="refuse explain, which can reveal weights")
    flag("--load-test", action="store_true", help="let an admin run load tests on this server")
    flag("--tls-cert", type=Path, metavar="FILE", help="a certificate chain, in PEM")
    flag("--tls-key", type=Path, metavar="FILE", help="its key, unless that file holds it")

    flag = serve.add_argument_group("logs and traces").add_argument
    levels = ("debug", "info", "warning", "error")
    flag("--log-format", choices=("text", "json"), default="text", help="(text)")
    flag("--log-level", choices=levels, type=str.lower, default="info", help="(info)")
    flag("--access-log", action="store_true", help="log every request, not only failures")
    flag("--otlp-endpoint", metavar="URL", help="send OpenTelemetry traces here, over HTTP")

    flag = serve.add_argument_group("limits", "N may have a unit, as in 64MiB or 2G.").add_argument
    for limit in fields(Limits):
        kind, metavar = (_amount, "N") if limit.type is int else (_seconds, "S")
        summary = f"{limit.metadata['summary']} ({limit.default:,})"
        flag(flag_of(limit.name), type=kind, default=limit.default, metavar=metavar, help=summary)


def from_environment(parser: argparse.ArgumentParser, given: Sequence[str]) -> Iterator[str]:
    """The variables as flags. One that a real flag overrides may hold anything."""
    flags = {word.partition("=")[0] for word in given}
    for action in parser._actions:
        variable = f"NDSERVE_{action.dest.upper()}"
        if not action.option_strings or action.dest == "help" or variable not in os.environ:
            continue
        flag, value = action.option_strings[0], os.environ[variable].strip()
        if flag.endswith("-key") and action.default == []:
            # An empty secret must stop the server, and not leave it open.
            yield from (f"{flag}={key}" for key in value.split() or [""])
        elif action.default == []:
            try:
                yield from (f"{flag}={item}" for item in shlex.split(value))
            except ValueError as error:
                parser.error(f"{variable}: {error}")
        elif action.nargs != 0:
            yield from [f"{flag}={value}"] if value and flag not in flags else []
        elif value.lower() in ("1", "true", "yes", "on"):
            yield flag
        elif value.lower() not in ("", "0", "false", "no", "off"):
            parser.error(f"{variable} is {value!r}; expected true or false")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a number from 0 to 65535")
    return int(text)


def _amount(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.lower())
    amount = float(match[1]) * _UNITS.get(match[2], 0) if match else 0
    if not 1 <= amount < math.inf or (match and not match[2] and amount % 1):
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a positive whole number")
    return int(amount)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+s?", text) or not float(text.removesuffix("s")):
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a positive number of seconds")
    return float(text.removesuffix("s"))
