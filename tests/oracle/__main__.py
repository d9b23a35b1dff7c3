"""The oracle's commands: record, compare, gradients, datavec, fixtures and table."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import fixtures
from .case import Case, case_folders
from .gradients.record import FILE as GRADIENTS
from .gradients.recording import record_gradients
from .jvm import LATEST, RELEASES, Jvm, missing_tools
from .recording import record, record_seed
from .zoo import ARCHITECTURES, zoo_specs


def seed_range(text: str) -> range:
    start, stop = text.split(":")
    return range(int(start), int(stop))


def _require_java() -> None:
    if missing := missing_tools():
        sys.exit(f"Recording needs {' and '.join(missing)} on the PATH.")


def _announce(case: Case) -> None:
    stages = "".join(f"\n    {k}: {v[:160]}" for k, v in case.description.rejected.items())
    print(f"{case.folder.name}{stages}", flush=True)


def _record(arguments: argparse.Namespace) -> None:
    _require_java()
    if arguments.zoo is None:
        with Jvm(arguments.release) as jvm:
            for seed in arguments.seeds:
                case = record_seed(jvm, seed, arguments.out)
                if arguments.gradients and case.runs:
                    record_gradients(jvm, case)
                _announce(case)
        return
    for seed, spec in zoo_specs(arguments.zoo):
        # A JVM each: native memory is freed only when the collector happens to run.
        with Jvm(arguments.release, heap="3g", scope_timeout=1800) as jvm:
            _announce(record(jvm, spec, seed, arguments.out / spec.family))


def _compare(arguments: argparse.Namespace) -> None:
    from .comparison import judge, table  # Recording works without ndserve installed.

    _report(case_folders(*arguments.folders), judge, table)


def _gradients(arguments: argparse.Namespace) -> None:
    from .gradients.comparison import judge, table

    if arguments.folders:
        folders = case_folders(*arguments.folders)
        _report([folder for folder in folders if (folder / GRADIENTS).exists()], judge, table)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            _report(fixtures.unpack_with_gradients(Path(scratch)), judge, table)


def _report(folders: list[Path], judge: Callable[[Case], Any], table: Callable[..., str]) -> None:
    verdicts = []
    for folder in folders:
        verdicts.append(judge(Case.load(folder)))
        if verdicts[-1].failed:
            print(verdicts[-1], flush=True)
    if not verdicts:
        sys.exit("Nothing to compare in those folders.")
    print(table(verdicts))
    sys.exit(any(verdict.failed for verdict in verdicts))


def _fixtures(arguments: argparse.Namespace) -> None:
    _require_java()
    for release in arguments.release or RELEASES:
        count = fixtures.regenerate(release)
        print(f"{release}: {count} cases, {fixtures.archive_of(release).stat().st_size} bytes")


def _datavec(arguments: argparse.Namespace) -> None:
    from .datavec import comparison, recording

    _require_java()
    with Jvm(LATEST) as jvm:
        if arguments.seeds is None:
            recording.regenerate(jvm)
            return
        cases = (recording.record_seed(jvm, seed) for seed in arguments.seeds)
        counts, failures = comparison.judge(cases)
    print(*failures, dict(counts), sep="\n")
    sys.exit(bool(failures))


def _table(_: argparse.Namespace) -> None:
    from tests.manual import layers_page

    layers_page.PAGE.write_text(layers_page.make_page())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.oracle", description=__doc__)
    commands = parser.add_subparsers(required=True)

    recorder = commands.add_parser("record", help="run networks in DL4J and save the results")
    recorder.add_argument("--release", choices=RELEASES, default=LATEST)
    recorder.add_argument("--out", type=Path, required=True, metavar="DIR")
    source = recorder.add_mutually_exclusive_group(required=True)
    source.add_argument("--seeds", type=seed_range, metavar="A:B", help="B is excluded")
    source.add_argument("--zoo", nargs="*", choices=ARCHITECTURES, metavar="NAME", help="or all")
    recorder.add_argument("--gradients", action="store_true", help="of the seeds' networks, too")
    recorder.set_defaults(run=_record)

    comparer = commands.add_parser("compare", help="check ndserve against recorded cases")
    comparer.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    comparer.set_defaults(run=_compare)

    backward = commands.add_parser("gradients", help="check Model.backward against recorded cases")
    backward.add_argument("folders", nargs="*", type=Path, metavar="DIR", help="or the committed")
    backward.set_defaults(run=_gradients)

    packer = commands.add_parser("fixtures", help="regenerate the committed cases")
    packer.add_argument("--release", choices=RELEASES, action="append", help="by default, all")
    packer.set_defaults(run=_fixtures)

    datavec = commands.add_parser("datavec", help="check random processes against DataVec")
    datavec.add_argument("--seeds", type=seed_range, metavar="A:B", help="or record the committed")
    datavec.set_defaults(run=_datavec)

    commands.add_parser("table", help="write docs/layers.md").set_defaults(run=_table)

    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
