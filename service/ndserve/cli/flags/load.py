"""The arguments of `ndserve load`."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")

DEFAULT_CONCURRENCY, DEFAULT_PACED_CONCURRENCY = 16, 64
_MOST_CONNECTIONS = 10_000


def add_load_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the server, as in http://127.0.0.1:8080")
    add("--model", required=True, metavar="NAME")
    add("--version", type=_version, metavar="N", help="of the model (the highest)")
    add("--api-key", metavar="KEY", help="or NDSERVE_API_KEY, which the process list does not show")
    trust = parser.add_mutually_exclusive_group().add_argument
    trust("--ca-file", metavar="FILE", help="for https, trust the certificates in this PEM file")
    trust("--insecure", action="store_true", help="for https, do not check the certificate")

    request = parser.add_argument_group("the request", "By default, the model's example shapes.")
    add = request.add_mutually_exclusive_group().add_argument
    shape = "a whole shape, as in 8,3,96,96; may repeat"
    add("--shape", type=_shape, action="append", default=[], metavar="[NAME=]SIZES", help=shape)
    files = "a body that predict takes; or arrays, in order or as NAME=FILE; may repeat"
    add("--input", action="append", metavar="FILE", help=files)
    add = request.add_argument
    add("--format", choices=("msgpack", "json"), help="of arrays and answers (msgpack)")
    add("--detect", action="store_true", help="call detect and not predict")

    load = parser.add_argument_group("the load", "A list, as in 1,4,16, runs a step for each.")
    add = load.add_argument
    connections = f"connections ({DEFAULT_CONCURRENCY}; {DEFAULT_PACED_CONCURRENCY} to keep a rate)"
    add("--concurrency", type=partial(_list, _connections), metavar="N,...", help=connections)
    add("--duration", type=_duration, default=10.0, metavar="TIME", help="of each step (10s)")
    add("--warm-up", type=_seconds, default=1.0, metavar="TIME", help="before the first step (1s)")
    add("--timeout", type=_duration, default=60.0, metavar="TIME", help="for each request (60s)")
    add = load.add_mutually_exclusive_group().add_argument
    add("--rate", type=partial(_list, _rate), metavar="R,...", help="requests a second")
    add("--find-rate", action="store_true", help="find the highest rate within --max-p99")

    add = parser.add_argument_group("thresholds", "A miss exits with 3.").add_argument
    add("--max-p99", type=_milliseconds, metavar="MS", help="the latency budget")
    add("--min-rate", type=_rate, metavar="R", help="answers a second, in the best step")
    add("--max-failed", type=_percent, metavar="PERCENT", help="(0, once any threshold is set)")

    add = parser.add_argument_group("reports").add_argument
    add("--json", type=Path, metavar="FILE", help="every figure; - is the standard output")
    add("--html", type=Path, metavar="FILE", help="one page with charts")


def _number(
    units: Mapping[str, float], least: float, most: float, expected: str, text: str
) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(\D*)", text.strip())
    if (
        match
        and match[2] in units
        and least <= (value := float(match[1]) * units[match[2]]) <= most
    ):
        return value
    raise ArgumentTypeError(f"got {text!r}; expected {expected}")


_TIME = {"": 1, "s": 1, "ms": 1e-3, "m": 60, "h": 3600}
_seconds = partial(_number, _TIME, 0, 1e7, "a time such as 0, 10s, 5m or 1h")
_duration = partial(_number, _TIME, 0.01, 1e7, "a time from 10ms, such as 10s, 5m or 1h")
_milliseconds = partial(_number, {"": 1, "ms": 1, "s": 1e3}, 1e-3, 1e10, "a time such as 20ms")
_rate = partial(_number, {"": 1, "/s": 1}, 1e-3, 1e7, "a positive number of requests a second")
_percent = partial(_number, {"": 1, "%": 1}, 0, 100, "a percentage from 0 to 100")


def _version(text: str) -> str:
    if not text.isdecimal():
        raise ArgumentTypeError(f"got {text!r}; expected the number of a model's version")
    return text


def _connections(text: str) -> int:
    if not re.fullmatch(r" ?\d{1,5} ?", text) or not 1 <= int(text) <= _MOST_CONNECTIONS:
        raise ArgumentTypeError(f"got {text!r}; expected a number from 1 to {_MOST_CONNECTIONS}")
    return int(text)


def _list(read: Callable[[str], _T], text: str) -> list[_T]:
    if re.search(r",0\d\d", text):
        raise ArgumentTypeError(f"got {text!r}; commas part the steps, so write 1000 and not 1,000")
    return [read(item) for item in text.split(",")]


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = re.split("[,x]", sizes.strip("[]() ").replace(" ", ""))
    if not all(re.fullmatch(r"[1-9]\d{0,17}", part) for part in parts):
        raise ArgumentTypeError(f"got {text!r}; expected positive sizes, as in 8,3,96,96")
    return name, tuple(map(int, parts))
