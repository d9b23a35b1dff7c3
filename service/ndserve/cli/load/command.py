"""`ndserve load`."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

import msgspec
from tqdm import tqdm

from ndserve.cli.destination import refuse_other_kinds, refuse_overwriting, starts_like
from ndserve.cli.flags.load import DEFAULT_CONCURRENCY, DEFAULT_FOR_A_RATE
from ndserve.cli.load import payloads, wording
from ndserve.cli.load.page import page
from ndserve.cli.load.results import Report, Step
from ndserve.cli.load.steps import Load, Watch
from ndserve.cli.load.tally import Tally
from ndserve.cli.load.target import Aim, Payload, find_target
from ndserve.cli.load.trials import Observer, Thresholds, Trial
from ndserve.cli.open_files import allow_many_files
from ndserve.core.atomic import replacing
from ndserve.core.card import TensorSpec
from ndserve.core.errors import InputError
from ndserve.wire.codecs import JSON, MSGPACK

_MISSED, _BY_SIGNAL = 3, 128
_JSON_REPORT = rb'\{\s*"url":.*?"steps":'
_HTML_REPORT = rb"<!doctype html>.*?<title>Load test of "
_STANDARD_OUTPUT = Path("-")
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CODECS = {"json": JSON, "msgpack": MSGPACK}
_SPARE_FILES = 32
_BAR = "{desc} |{bar:20}| {n:.0f}/{total:g} s{postfix}"


def main(options: Namespace) -> int:
    loads = _loads(options)
    _check_reports(options)
    target = find_target(_aim(options), lambda specs: _payload(options, specs))
    terminal = _Terminal(sys.stderr if options.json == _STANDARD_OUTPUT else sys.stdout)
    terminal.say(f"POST {target.url}\nwith {target.description}\n\n{_row(wording.COLUMNS)}")
    thresholds = Thresholds(options.max_p99, options.max_failed, options.min_rate)
    trial = Trial(target, options.warm_up, thresholds, terminal)
    with terminal.catching_signals():
        report = trial.find_rate(loads[0]) if options.find_rate else trial.sweep(loads)
    if finding := wording.finding(report):
        terminal.say(f"\n{finding}")
    for kind, text in wording.remarks(report):
        print(f"ndserve: {kind}: {text}", file=sys.stderr)
    _write_reports(options, report)
    if terminal.signal:
        return _BY_SIGNAL + terminal.signal
    return 1 if report.stopped else _MISSED if report.missed else 0


def _loads(options: Namespace) -> list[Load]:
    if options.find_rate and options.max_p99 is None:
        raise InputError("--find-rate needs a latency budget, as in --max-p99 20ms")
    is_paced = options.rate or options.find_rate
    levels = options.concurrency or [DEFAULT_FOR_A_RATE if is_paced else DEFAULT_CONCURRENCY]
    if is_paced and len(levels) > 1:
        raise InputError("with --rate or --find-rate, --concurrency is one number, and not a list")
    if (needed := max(levels) + _SPARE_FILES) > (allowed := allow_many_files()):
        raise InputError(f"--concurrency needs {needed} open files, and `ulimit -n` is {allowed}")
    return [Load(n, options.duration, rate) for n in levels for rate in options.rate or [None]]


def _aim(options: Namespace) -> Aim:
    # The server's variable may hold several keys, and any of them will do.
    from_environment = next(iter(os.environ.get("NDSERVE_API_KEY", "").split()), None)
    return Aim(
        url=options.url,
        model=options.model,
        version=options.version,
        route="detect" if options.detect else "predict",
        key=from_environment if options.api_key is None else options.api_key,
        accept=options.format and _CODECS[options.format].media_type,
        ca_file=options.ca_file,
        verify=not options.insecure,
        timeout=options.timeout,
    )


def _payload(options: Namespace, specs: Sequence[TensorSpec]) -> Payload:
    codec = _CODECS[options.format or "msgpack"]
    if options.input:
        return payloads.from_files(specs, options.input, codec)
    return payloads.made_up(specs, options.shape, codec)


def _check_reports(options: Namespace) -> None:
    """Now, so that a long test is not lost to a mistyped name."""
    if options.html == _STANDARD_OUTPUT:
        raise InputError("--html needs a file's name")
    paths = [path for path in (options.json, options.html) if path and path != _STANDARD_OUTPUT]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--json and --html name the same file")
    inputs = options.input or ()
    for path in paths:
        refuse_overwriting(path, inputs)
        report = _JSON_REPORT if path == options.json else _HTML_REPORT
        refuse_other_kinds(path, "a load test's report", starts_like(report))
        if not path.exists():
            path.touch()
            path.resolve().unlink()
        elif path.is_dir() or not os.access(path, os.W_OK):
            raise InputError(f"{path} is a folder, or cannot be written")


def _write_reports(options: Namespace, report: Report) -> None:
    if options.json:
        text = msgspec.json.format(msgspec.json.encode(report)) + b"\n"
        is_printed = options.json == _STANDARD_OUTPUT
        with nullcontext(sys.stdout.buffer) if is_printed else replacing(options.json) as file:
            file.write(text)
    if options.html:
        with replacing(options.html) as file:
            file.write(page(report).encode())


def _row(cells: Sequence[str]) -> str:
    *numbers, last = cells
    return "".join(f"{cell:>11}" for cell in numbers) + f"   {last}"


class _Terminal(Observer):
    def __init__(self, stream: TextIO) -> None:
        self.signal = 0
        self._stream = stream

    def say(self, text: str) -> None:
        print(text, file=self._stream, flush=True)

    def show(self, step: Step) -> None:
        self.say(_row(wording.cells(step)))

    @contextmanager
    def watching(self, load: Load, *, warming: bool) -> Iterator[Watch]:
        title = "warming up" if warming else wording.level(load.concurrency, load.rate)
        # None shows it only on a terminal.
        with tqdm(
            desc=title, total=load.seconds, bar_format=_BAR, leave=False, disable=None
        ) as bar:
            shown = 0

            def watch(elapsed: float, tally: Tally) -> str | None:
                nonlocal shown
                if not bar.disable and int(4 * elapsed) > shown:
                    shown, bar.n = int(4 * elapsed), min(elapsed, load.seconds)
                    bar.set_postfix_str(_so_far(elapsed, tally))
                return "interrupted" if self.signal else None

            yield watch

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The test then ends with what it has measured."""

        def note(number: int, frame: object) -> None:
            self.signal = number

        before = {number: signal.signal(number, note) for number in _SIGNALS}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _so_far(elapsed: float, tally: Tally) -> str:
    rate, latency = wording.figure(tally.latencies.count / elapsed), tally.latencies.summary()
    p99 = f", p99 {wording.figure(latency.p99)} ms" if latency else ""
    return f"{rate}/s{p99}, {tally.failures.total():,} failed"
