"""Saves each model as OUT/NAME/, its library's answers as NAME.json and its tensors as NAME.npz."""

import argparse
import importlib
import json
from pathlib import Path

import numpy as np
import torch

from tests.libraries.catalogue import CATALOGUE, graph_file
from tests.libraries.peers.common import open_graph
from tests.libraries.photos import SIZES, photo_file

LOWER_THRESHOLD = 0.1


def save_and_ask(name, out):
    entry, folder = CATALOGUE[name], out / name
    library = importlib.import_module(f"tests.libraries.peers.{entry.library}")
    if not graph_file(folder).exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        library.save(name, folder)
    if entry.is_refused:
        return
    oracle = library.Oracle(folder)
    thresholds = [None, LOWER_THRESHOLD] if entry.task == "detect" else [None]
    with torch.no_grad():
        answers = [
            {"photo": photo, "threshold": x, "found": oracle.answer(photo_file(photo), x)}
            for photo in SIZES
            for x in thresholds
        ]
    run, arrays = open_graph(graph_file(folder)), {}
    for photo in SIZES:
        pixels = oracle.prepare(photo_file(photo))
        arrays |= {f"{photo}/{key}": x for key, x in ({"input": pixels} | run(pixels)).items()}
    np.savez(out / f"{name}.npz", **arrays)
    (out / f"{name}.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    for name in arguments.names:
        save_and_ask(name, arguments.out.resolve())
