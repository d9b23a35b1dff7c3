"""Exports models with their libraries, and prints how far ndserve's answers are from theirs."""

import argparse
import sys
from pathlib import Path

import ndserve
from tests.libraries import environment
from tests.libraries.catalogue import CATALOGUE
from tests.libraries.comparison import check_refusal, compare
from tests.libraries.recording import record


def report(out, name):
    """Prints the model's row of the table, and gives its faults."""
    entry = CATALOGUE[name]
    model = ndserve.load(out / name, settings=entry.settings)
    if entry.is_refused:
        check_refusal(model, entry.task)
        print(f"| {name} | refused as {entry.task} | | | 0 |")
        return []
    found = compare(lambda photo: model, entry.task, environment.read_answers(out, name))
    amount = f"{found.compared} {'boxes' if entry.task == 'detect' else 'classes'}"
    pixels = f"{found.pixels:.3f}" if entry.task == "detect" else ""
    print(f"| {name} | {amount} | {found.score:.6f} | {pixels} | {len(found.faults)} |")
    return [f"{name}: {fault}" for fault in found.faults]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.libraries", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(CATALOGUE)}")
    parser.add_argument("--out", type=Path, default=environment.ENVIRONMENT / "models")
    parser.add_argument("--record", action="store_true", help="rewrite recorded/ instead")
    arguments = parser.parse_args()
    names = arguments.names or list(CATALOGUE)
    if unknown := set(names) - set(CATALOGUE):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    if not environment.is_installed():
        parser.error("run `make libraries` first")
    environment.save_and_ask(arguments.out, names)
    if arguments.record:
        for name in names:
            record(arguments.out, name)
        print(environment.run("tests.libraries.peers.preparations"), end="")
        return None
    print("| Model | Compared | Score | Pixels | Faults |\n|---|---|---|---|---|")
    return "\n".join(fault for name in names for fault in report(arguments.out, name)) or None


if __name__ == "__main__":
    sys.exit(main())
