"""`ndserve load`."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TextIO

import msgspec
from tqdm import tqdm

from ndserve.cli.destination import matches_start, refuse_other_kinds, refuse_overwriting
from ndserve.cli.flags import DEFAULT_CONCURRENCY, DEFAULT_PACED_CONCURRENCY
from ndserve.cli.load.html_report import render_html
from ndserve.cli.load.report import COLUMNS, Report, Step, describe_load, format_number
from ndserve.cli.load.runner import Load, LoadTest, Observer, ProgressCallback, Thresholds
from ndserve.cli.load.stats import StepStats
from ndserve.cli.load.target import TargetOptions, find_target
from ndserve.cli.open_files import allow_many_files
from ndserve.core.atomic import open_atomic
from ndserve.core.errors import InputError

_EXIT_MISSED, _EXIT_BY_SIGNAL = 3, 128
_JSON_REPORT = rb'\{\s*"url":.*?"steps":'
_HTML_REPORT = rb"<!doctype html>.*?<title>Load test of "
_STANDARD_OUTPUT = Path("-")
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SPARE_FILES = 32
_BAR = "{desc} |{bar:20}| {n:.0f}/{total:g} s{postfix}"


def main(options: Namespace) -> int:
    loads = _plan_loads(options)
    _check_report_paths(options)
    if options.api_key is None:
        # The server's variable may hold several keys, and any of them will do.
        options.api_key = next(iter(os.environ.get("NDSERVE_API_KEY", "").split()), None)
    target = find_target(msgspec.convert(options, TargetOptions, from_attributes=True))
    terminal = _Terminal(sys.stderr if options.json == _STANDARD_OUTPUT else sys.stdout)
    terminal.print_line(f"POST {target.url}\nwith {target.description}\n\n{_format_row(COLUMNS)}")
    thresholds = Thresholds(options.max_p99, options.max_failed, options.min_rate)
    test = LoadTest(target, options.warm_up, thresholds, terminal)
    with terminal.catch_signals():
        report = test.find_rate(loads[0]) if options.find_rate else test.sweep(loads)
    if finding := report.describe_highest_rate():
        terminal.print_line(f"\n{finding}")
    for kind, text in report.list_remarks():
        print(f"ndserve: {kind}: {text}", file=sys.stderr)
    _write_reports(options, report)
    if terminal.signal:
        return _EXIT_BY_SIGNAL + terminal.signal
    return 1 if report.stopped else _EXIT_MISSED if report.missed else 0


def _plan_loads(options: Namespace) -> list[Load]:
    if options.find_rate and options.max_p99 is None:
        raise InputError("--find-rate needs a latency budget, as in --max-p99 20ms")
    is_paced = options.rate or options.find_rate
    levels = options.concurrency or [DEFAULT_PACED_CONCURRENCY if is_paced else DEFAULT_CONCURRENCY]
    if is_paced and len(levels) > 1:
        raise InputError("with --rate or --find-rate, --concurrency is one number, and not a list")
    if (needed := max(levels) + _SPARE_FILES) > (allowed := allow_many_files()):
        raise InputError(f"--concurrency needs {needed} open files, and `ulimit -n` is {allowed}")
    return [Load(n, options.duration, rate) for n in levels for rate in options.rate or [None]]


def _check_report_paths(options: Namespace) -> None:
    """The paths are checked first, so that a long test is not lost to a mistyped name."""
    if options.html == _STANDARD_OUTPUT:
        raise InputError("--html needs a file's name")
    paths = [path for path in (options.json, options.html) if path and path != _STANDARD_OUTPUT]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--json and --html name the same file")
    for path in paths:
        refuse_overwriting(path, options.input or ())
        report = _JSON_REPORT if path == options.json else _HTML_REPORT
        refuse_other_kinds(path, "a load test's report", partial(matches_start, report))
        if not path.exists():
            path.touch()
            path.resolve().unlink()
        elif path.is_dir() or not os.access(path, os.W_OK):
            raise InputError(f"{path} is a folder, or cannot be written")


def _write_reports(options: Namespace, report: Report) -> None:
    if options.json:
        text = msgspec.json.format(msgspec.json.encode(report)) + b"\n"
        is_printed = options.json == _STANDARD_OUTPUT
        with nullcontext(sys.stdout.buffer) if is_printed else open_atomic(options.json) as file:
            file.write(text)
    if options.html:
        with open_atomic(options.html) as file:
            file.write(render_html(report).encode())


def _format_row(cells: Sequence[str]) -> str:
    *numbers, last = cells
    return "".join(f"{cell:>11}" for cell in numbers) + f"   {last}"


class _Terminal(Observer):
    def __init__(self, stream: TextIO) -> None:
        self.signal = 0
        self._stream = stream

    def print_line(self, text: str) -> None:
        print(text, file=self._stream, flush=True)

    def show_step(self, step: Step) -> None:
        self.print_line(_format_row(step.format_cells()))

    @contextmanager
    def track_progress(self, load: Load, *, is_warm_up: bool) -> Iterator[ProgressCallback]:
        title = "warming up" if is_warm_up else describe_load(load.concurrency, load.rate)
        # With disable=None, tqdm shows the bar only on a terminal.
        with tqdm(
            desc=title, total=load.seconds, bar_format=_BAR, leave=False, disable=None
        ) as bar:
            shown = 0

            def on_progress(elapsed: float, stats: StepStats) -> str | None:
                nonlocal shown
                if not bar.disable and int(4 * elapsed) > shown:
                    shown, bar.n = int(4 * elapsed), min(elapsed, load.seconds)
                    bar.set_postfix_str(_describe_progress(elapsed, stats))
                return "interrupted" if self.signal else None

            yield on_progress

    @contextmanager
    def catch_signals(self) -> Iterator[None]:
        """After a signal, the test ends with what it has measured."""

        def remember(number: int, frame: object) -> None:
            self.signal = number

        with ExitStack() as handlers:
            for number in _SIGNALS:
                handlers.callback(signal.signal, number, signal.signal(number, remember))
            yield


def _describe_progress(elapsed: float, stats: StepStats) -> str:
    rate, latency = format_number(stats.latencies.count / elapsed), stats.latencies.summarize()
    p99 = f", p99 {format_number(latency.p99)} ms" if latency else ""
    return f"{rate}/s{p99}, {stats.failures.total():,} failed"
