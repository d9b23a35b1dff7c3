"""The command line's flags. This imports little, so that `--help` is quick.

Each command has a function that adds its flags. The types of their values follow at the end.
"""

import math
import os
import re
import shlex
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import NoReturn, get_args

from ndserve.core import __version__
from ndserve.core.card import Precision, Shape
from ndserve.core.limits import Limits, to_flag

TABLE_FLAGS = ("header", "columns", "keep", "skip", "skip_lines", "shape", "sequence")
TEXT_FLAGS = ("prompt", "query", "dimensions")
READING_FLAGS = (*TABLE_FLAGS, "prompt", "query", "delimiter", "decimal", "encoding", "batch_size")
DEFAULT_CONCURRENCY, DEFAULT_PACED_CONCURRENCY = 16, 64

_DEVICE = "auto, cpu, cuda or cuda:N (auto)"
_MOST_CONNECTIONS, _LARGEST_COUNT = 10_000, 2**31 - 1
_S_UNITS = {"": 1, "s": 1, "ms": 1e-3, "m": 60, "h": 3600}
_MS_UNITS, _RATE_UNITS = {"": 1, "ms": 1, "s": 1e3}, {"": 1, "/s": 1}
_SIZE_UNITS = {"": 1} | {
    f"{letter}{suffix}": base**power
    for power, letter in enumerate("kmgt", 1)
    for base, suffixes in ((1000, ("", "b")), (1024, ("i", "ib")))
    for suffix in suffixes
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see `{self.prog} --help`)\n")


def build_parsers() -> tuple[_Parser, dict[str, _Parser]]:
    """Give the parser of `ndserve` itself, and that of each command by name."""
    parser = _Parser(prog="ndserve", description="Serve Deeplearning4j and ONNX models.")
    parser.add_argument("--version", action="version", version=f"ndserve {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> _Parser:
        command = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name not in ("serve", "load"):
            model = "a model file or folder, or hf://OWNER/NAME[@REVISION]"
            command.add_argument("model", type=Path, metavar="MODEL", help=model)
        if name != "load":
            add = partial(command.add_argument, action="append", default=[])
            add("--set", metavar="KEY=VALUE", help="a key of model.toml, such as normalize=false")
            plugin = "a module or .py file with custom layers or steps"
            add("--plugin", metavar="MODULE", help=plugin)
        return command

    _add_serve_flags(add_command("serve", "Serve models over HTTP."))
    inspect = add_command("inspect", "Show a model's inputs, outputs, layers and scaling.")
    inspect.add_argument("--json", action="store_true", help="print the metadata as JSON")
    _add_export_flags(add_command("export", "Write a model as an ONNX file."))
    _add_run_flags(add_command("run", "Run a model on a CSV, texts, arrays or pictures."))
    _add_explain_flags(add_command("explain", "Show why a model gave a class or a box."))
    _add_load_flags(add_command("load", "Load-test a model on a running server."))
    return parser, dict(subparsers.choices)


def read_environment(parser: ArgumentParser, given: Sequence[str]) -> Iterator[str]:
    """Give the NDSERVE_* variables as flags. One that a real flag overrides may hold anything."""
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


def _add_serve_flags(parser: ArgumentParser) -> None:
    parser.epilog = "Each flag is also a variable: NDSERVE_PORT, NDSERVE_STRICT_READY and so on."
    add = parser.add_argument
    paths = "a model file, folder or repository, or hf://OWNER/NAME[@REVISION] (examples)"
    add("paths", nargs="*", metavar="PATH", help=paths)
    add("--host", default="127.0.0.1", help="the address to bind (127.0.0.1)")
    add("--port", type=_port, default=8080, help="0 takes a free one (8080)")
    add("--grpc-port", type=_port, metavar="PORT", help="serve V2 over gRPC here too (off)")
    add("--device", default="auto", help=_DEVICE)
    add("--name", help="serve the one model under this name")
    add("--strict-ready", action="store_true", help="ready only if all models are")
    add("--workers", type=_amount, default=1, metavar="N", help="processes (1)")
    add("--watch", action="store_true", help="load, replace and unload models as their files do")
    add("--watch-seconds", type=_seconds, default=1.0, metavar="S", help="between looks (1)")
    add(
        "--model-memory",
        type=_amount,
        metavar="SIZE",
        help="load models on demand, and keep them within this, such as 2GiB",
    )
    add("--no-fast-path", action="store_true", help="send every request through ASGI")

    add = parser.add_argument_group("access").add_argument
    for name, metavar, summary in (
        ("--api-key", "KEY", "needed by all but the probes, /docs and the console's page"),
        ("--admin-key", "KEY", "for the admin routes; it serves as an API key too"),
        ("--cors-origin", "ORIGIN", "let pages from here call the API"),
    ):
        add(name, action="append", default=[], metavar=metavar, help=f"{summary}; may repeat")
    add("--no-explain", action="store_true", help="refuse explain, which can reveal weights")
    add("--load-test", action="store_true", help="let an admin run load tests on this server")
    add("--tls-cert", type=Path, metavar="FILE", help="a certificate chain, in PEM")
    add("--tls-key", type=Path, metavar="FILE", help="its key, unless that file holds it")

    add = parser.add_argument_group("logs and traces").add_argument
    levels = ("debug", "info", "warning", "error")
    add("--log-format", choices=("text", "json"), default="text", help="(text)")
    add("--log-level", choices=levels, type=str.lower, default="info", help="(info)")
    add("--access-log", action="store_true", help="log every request, not only failures")
    add("--otlp-endpoint", metavar="URL", help="send OpenTelemetry traces here, over HTTP")

    add = parser.add_argument_group("limits", "N may have a unit, as in 64MiB or 2G.").add_argument
    for limit in fields(Limits):
        kind, metavar = (_amount, "N") if limit.type is int else (_seconds, "S")
        summary = f"{limit.metadata['summary']} ({limit.default:,})"
        add(to_flag(limit.name), type=kind, default=limit.default, metavar=metavar, help=summary)


def _add_export_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    add("--precision", choices=get_args(Precision), default="float32", help="(float32)")
    add("--masks", action="store_true", help="give the graph an input for each mask")
    add("--state", action="store_true", help="give it the recurrent state as inputs and outputs")
    data = "for int8, inputs like real ones, as `run` takes them; text encoders need none"
    add("--calibrate", dest="inputs", nargs="+", action="extend", metavar="DATA", help=data)
    _add_reading_flags(parser)


def _add_run_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    inputs = (
        "a CSV; records or texts in a .json, .jsonl or .txt; pictures or sequences, or folders of "
        "them; or .npy, .npz or Nd4j.write files, in input order or as NAME=FILE"
    )
    add("inputs", nargs="+", metavar="INPUT", help=inputs)
    add("-o", "--output", type=Path, metavar="FILE", help="a .csv, .tsv, .jsonl or .npz to write")
    add("--expect", nargs="+", action="extend", metavar="FILE", help="in order, or NAME=FILE")
    add("--atol", type=float, metavar="X", help="(1e-4 of the largest expected value)")
    add("--layer", action="append", metavar="NAME", help="give this layer in place of the outputs")
    add("--state", type=Path, metavar="FILE.npz", help="recurrent state: read if there, then saved")
    add("--device", help=_DEVICE)
    add("--top", type=_count, metavar="K", help="name the K best classes (1 if there are labels)")
    add("--threshold", type=float, metavar="X", help="a box's least confidence (the model's own)")
    add("--iou", type=float, metavar="X", help="the overlap that drops a box (the model's own)")
    add("--dimensions", type=_positive, metavar="N", help="the first values of a vector to keep")
    _add_reading_flags(parser)


def _add_reading_flags(parser: ArgumentParser) -> None:
    """These say how the input files are read, for `run` and for `export`."""
    add = parser.add_argument
    add("--batch-size", type=_positive, metavar="N", help="rows in a run, even if they interact")
    add("--prompt", metavar="NAME", help="the model's prompt to go before each text (its default)")
    add("--query", metavar="TEXT", help="for a reranker, the first text of every pair")
    _add_table_flags(parser)


def _add_table_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "CSV",
        "COLUMNS are names, numbers from 1 or ranges such as 2-5, with commas between. "
        "For JSON objects, they are keys.",
    ).add_argument
    add("--keep", action="append", metavar="COLUMNS", help="copy to the output")
    add("--skip", action="append", metavar="COLUMNS", help="leave out")
    add("--columns", action="append", metavar="COLUMNS", help="give the model these, in this order")
    add("--header", action=BooleanOptionalAction, help="whether the first row has names")
    add("--skip-lines", type=_count, metavar="N", help="lines above the table")
    add("--shape", type=_sizes, metavar="SIZES", help="of one row, such as 3,96,96")
    add("--sequence", action="store_true", default=None, help="each line is a step of one sequence")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="or tab or space; of the output too")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','; of the output too")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252; of the output too")


def _add_explain_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    inputs = "a picture, a CSV or records, or arrays as FILE or NAME=FILE"
    add("inputs", nargs="+", metavar="INPUT", help=inputs)
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="a .png or a .npz")
    add("--method", default="integrated_gradients", help="that, saliency or grad_cam")
    add("--target", help="a label, an index or box:K (the best)")
    add("--of", metavar="OUTPUT", help="the output or layer that the target is in (the first)")
    add("--layer", help="for grad_cam (the last convolution)")
    add("--baseline", metavar="NUMBER|FILE", help="an empty input (0; for a box, its ground)")
    add("--steps", type=int, metavar="N", help="the most that integrated_gradients takes (512)")
    add("--threshold", type=float, help="which boxes count, as for detect")
    add("--iou", type=float, help="as for detect")
    add("--device", help=_DEVICE)
    _add_table_flags(parser)


def _add_load_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the server, as in http://127.0.0.1:8080")
    add("--model", required=True, metavar="NAME")
    add("--version", type=_version, metavar="N", help="of the model (the highest)")
    add("--api-key", metavar="KEY", help="or NDSERVE_API_KEY, which the process list does not show")
    trust = parser.add_mutually_exclusive_group().add_argument
    trust("--ca-file", metavar="FILE", help="for https, trust the certificates in this PEM file")
    trust("--insecure", action="store_true", help="for https, do not check the certificate")

    request = parser.add_argument_group("the request", "By default, made-up texts or arrays.")
    add = request.add_mutually_exclusive_group().add_argument
    shape = "a whole shape, as in 8,3,96,96; may repeat"
    add(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[NAME=]SIZES",
        help=shape,
    )
    files = "a body; texts in a .txt or .jsonl; or arrays, in order or as NAME=FILE; may repeat"
    add("--input", action="append", metavar="FILE", help=files)
    add = request.add_argument
    add("--format", choices=("msgpack", "json"), help="of arrays and answers (msgpack)")
    add("--texts", type=_positive, metavar="N", help="in a request (8, or all of the file's)")
    add("--query", metavar="TEXT", help="for a reranker, what the texts are ranked for")
    add = request.add_mutually_exclusive_group().add_argument
    tasks = ("predict", "classify", "detect", "embed", "rerank")
    add("--task", choices=tasks, help="the route (for texts, what the model is for; or predict)")
    add("--detect", dest="task", action="store_const", const="detect", help="as --task detect")

    load = parser.add_argument_group("the load", "A list, as in 1,4,16, runs a step for each.")
    add = load.add_argument
    levels = f"connections ({DEFAULT_CONCURRENCY}; {DEFAULT_PACED_CONCURRENCY} to keep a rate)"
    add("--concurrency", type=partial(_parse_list, _connections), metavar="N,...", help=levels)
    add("--duration", type=_duration, default=10.0, metavar="TIME", help="of each step (10s)")
    add("--warm-up", type=_time, default=1.0, metavar="TIME", help="before the first step (1s)")
    add("--timeout", type=_duration, default=60.0, metavar="TIME", help="for each request (60s)")
    add = load.add_mutually_exclusive_group().add_argument
    add("--rate", type=partial(_parse_list, _rate), metavar="R,...", help="requests a second")
    add("--find-rate", action="store_true", help="find the highest rate within --max-p99")

    add = parser.add_argument_group("thresholds", "A miss exits with 3.").add_argument
    add("--max-p99", type=_milliseconds, metavar="MS", help="the latency budget")
    add("--min-rate", type=_rate, metavar="R", help="answers a second, in the best step")
    add("--max-failed", type=_percent, metavar="PERCENT", help="(0, once any threshold is set)")

    add = parser.add_argument_group("reports").add_argument
    add("--json", type=Path, metavar="FILE", help="every figure; - is the standard output")
    add("--html", type=Path, metavar="FILE", help="one page with charts")


def _refuse(text: str, expected: str) -> NoReturn:
    raise ArgumentTypeError(f"got {text!r}; expected {expected}")


def _parse_integer(least: int, most: int, expected: str, text: str) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        _refuse(text, expected)
    return int(text)


def _parse_number(
    units: Mapping[str, float], least: float, most: float, expected: str, text: str
) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(\D*)", text.strip())
    value = float(match[1]) * units.get(match[2], math.nan) if match else math.nan
    return value if least <= value <= most else _refuse(text, expected)


def _parse_list(parse: Callable[[str], float], text: str) -> list[float]:
    if re.search(r",0\d\d", text):
        raise ArgumentTypeError(f"got {text!r}; commas part the steps, so write 1000 and not 1,000")
    return [parse(item) for item in text.split(",")]


# As with `int` and `Path`, each of argparse's types below is named for the value that it gives.
_port = partial(_parse_integer, 0, 65535, "a number from 0 to 65535")
_count = partial(_parse_integer, 0, _LARGEST_COUNT, "a whole number from 0")
_positive = partial(_parse_integer, 1, _LARGEST_COUNT, "a whole number from 1")
_time = partial(_parse_number, _S_UNITS, 0, 1e7, "a time such as 0, 10s, 5m or 1h")
_duration = partial(_parse_number, _S_UNITS, 0.01, 1e7, "a time from 10ms, such as 10s, 5m or 1h")
_milliseconds = partial(_parse_number, _MS_UNITS, 1e-3, 1e10, "a time such as 20ms")
_rate = partial(_parse_number, _RATE_UNITS, 1e-3, 1e7, "a positive number of requests a second")
_percent = partial(_parse_number, {"": 1, "%": 1}, 0, 100, "a percentage from 0 to 100")


def _amount(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.lower())
    amount = float(match[1]) * _SIZE_UNITS.get(match[2], 0) if match else 0
    if not 1 <= amount < math.inf or (match and not match[2] and amount % 1):
        _refuse(text, "a positive whole number")
    return int(amount)


def _seconds(text: str) -> float:
    seconds = re.fullmatch(r"\d*\.?\d+s?", text) and float(text.removesuffix("s"))
    return seconds or _refuse(text, "a positive number of seconds")


def _version(text: str) -> str:
    return text if text.isdecimal() else _refuse(text, "the number of a model's version")


def _connections(text: str) -> int:
    if not re.fullmatch(r" ?\d{1,5} ?", text) or not 1 <= int(text) <= _MOST_CONNECTIONS:
        _refuse(text, f"a number from 1 to {_MOST_CONNECTIONS}")
    return int(text)


def _sizes(text: str) -> Shape:
    return tuple(_positive(size.strip()) for size in text.split(","))


def _named_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    parts = re.split("[,x]", sizes.strip("[]() ").replace(" ", ""))
    if not all(re.fullmatch(r"[1-9]\d{0,17}", part) for part in parts):
        _refuse(text, "positive sizes, as in 8,3,96,96")
    return name, tuple(map(int, parts))


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or text in '"\r\n':
        _refuse(text, "one character, tab or space")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        _refuse(name, "one such as cp1252 or utf-16")
    return name
