"""Exports models with their libraries, and prints how far ndserve's answers are from theirs."""

import argparse
import sys
from pathlib import Path

import ndserve
from tests.libraries import environment, table_comparison
from tests.libraries.catalogue import CATALOGUE
from tests.libraries.comparison import check_refusal, compare
from tests.libraries.recording import record, record_text
from tests.libraries.text_catalogue import TEXT_CATALOGUE, TINY_TEXT
from tests.libraries.text_comparison import check_text_refusal, compare_alone, compare_among_callers
from tests.support.server import serving

GROUPS = {"pictures": CATALOGUE, "text": TEXT_CATALOGUE, "tiny": TINY_TEXT}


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


def report_text(out, name):
    """Prints the text model's row of the table, and gives its faults."""
    entry = TEXT_CATALOGUE[name]
    model = ndserve.load(out / name, settings=entry.settings)
    if entry.refusal:
        check_text_refusal(model, entry)
        print(f"| {name} | refused for {entry.refusal} | | | 0 |")
        return []
    answers = environment.read_answers(out, name)
    alone = compare_alone(model, entry, answers)
    served = compare_among_callers(out / name, entry, answers)
    faults = alone.faults + [f"among callers, {fault}" for fault in served.faults]
    gaps = f"{alone.largest:.1e} | {served.largest:.1e}"
    print(f"| {name} | {alone.compared + served.compared} rows | {gaps} | {len(faults)} |")
    return [f"{name}: {fault}" for fault in dict.fromkeys(faults)]


def report_table(out, name, server):
    """Prints the table model's row of the table, and gives its faults."""
    answers = environment.read_answers(out, name)
    if answers["refusal"]:
        faults = table_comparison.check_refusal(out / name, answers)
        print(f"| {name} | refused for {answers['refusal']} | | | | | | {len(faults)} |")
        return [f"{name}: {fault}" for fault in faults]
    model = ndserve.load(out / name)
    alone = table_comparison.compare_alone(model, answers)
    gaps = table_comparison.compare_odd_cells(out / name, answers, alone)
    served = table_comparison.compare_among_callers(name, server, answers)
    faults = alone.faults + [f"among callers, {fault}" for fault in served.faults]
    oracle = f"onnxruntime, as {answers['fault']}" if answers["fault"] else "library"
    figures = f"{alone.compared + served.compared} | {alone.largest:.1e} | {served.largest:.1e}"
    batches = "yes" if model.metadata["batching"] else "no"
    print(f"| {name} | {oracle} | {figures} | {len(gaps)} | {batches} | {len(faults)} |")
    return [f"{name}: {fault}" for fault in dict.fromkeys(faults)]


def report_tables(out):
    names = environment.save_tables(out)
    print("\n| Model | Oracle | Rows | Alone | Among callers | Gap columns | Batches | Faults |")
    print("|---" * 8 + "|")
    served = [name for name in names if not environment.read_answers(out, name)["refusal"]]
    with serving(*(out / name for name in served)) as server:
        return [fault for name in names for fault in report_table(out, name, server)]


def record_all(out, pictures, texts):
    for name in pictures:
        record(out, name)
    if pictures:
        print(environment.run("tests.libraries.peers.preparations"), end="")
    for name in texts:
        if name in TINY_TEXT and not TINY_TEXT[name].refusal:
            record_text(out, name)


def report_all(out, pictures, texts, has_tables):
    faults = []
    if pictures:
        print("| Model | Compared | Score | Pixels | Faults |\n|---|---|---|---|---|")
        faults += [fault for name in pictures for fault in report(out, name)]
    if texts:
        print("\n| Model | Compared | Alone | Among callers | Faults |\n|---|---|---|---|---|")
        faults += [fault for name in texts for fault in report_text(out, name)]
    if has_tables:
        faults += report_tables(out / "tables")
    return "\n".join(faults) or None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.libraries", description=__doc__)
    known = [*CATALOGUE, *TEXT_CATALOGUE, "tables"]
    parser.add_argument("names", nargs="*", help=f"some of {', '.join([*GROUPS, *known])}")
    parser.add_argument("--out", type=Path, default=environment.ENVIRONMENT / "models")
    parser.add_argument("--record", action="store_true", help="rewrite recorded/ instead")
    arguments = parser.parse_args()
    names = [name for x in arguments.names for name in GROUPS.get(x, [x])] or known
    if unknown := set(names) - set(known):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    if not environment.is_installed():
        parser.error("run `make libraries` first")
    pictures, texts = ([x for x in names if x in group] for group in (CATALOGUE, TEXT_CATALOGUE))
    environment.save_and_ask(arguments.out, pictures + texts)
    if arguments.record:
        return record_all(arguments.out, pictures, texts)
    return report_all(arguments.out, pictures, texts, "tables" in names)


if __name__ == "__main__":
    sys.exit(main())
