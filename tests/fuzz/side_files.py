"""The files that libraries write beside a graph, and Ultralytics' metadata, on to an answer."""

import json
import shutil
from contextlib import suppress

import ndserve

# These are imported on first use, which would be too late for the fuzzer to follow them.
import ndserve.loading.models
from ndserve.formats.libraries import timm, transformers, ultralytics  # noqa: F401
from tests.fuzz.mutations import mutate_bytes, mutate_tree, values_by_key
from tests.libraries.photos import photo_file
from tests.libraries.recording import read_case
from tests.libraries.stand_ins import write_stand_in

CASES = [read_case(name) for name in ("resnet18", "rt-detr", "yolov8", "yolo26", "yolov5")]
TREES = [{"files": case["files"], "metadata": case["metadata"]} for case in CASES]
TREES += [
    {"files": case["files"], "metadata": {}}
    for name, case in read_case("preparations").items()
    if name.endswith("changed")
]
KNOWN = values_by_key(TREES)
PHOTO = photo_file("tiny").read_bytes()


def seeds(scratch):
    """The first byte chooses the graph."""
    for number, tree in enumerate(TREES):
        yield bytes([number]) + json.dumps(tree).encode()


def mutate(data, random, scratch):
    if random.random() < 0.8:
        with suppress(ValueError, RecursionError):
            return data[:1] + json.dumps(mutate_tree(json.loads(data[1:]), random, KNOWN)).encode()
    return mutate_bytes(data, random)


def run(data, scratch):
    try:
        tree = json.loads(data[1:])
        names = {"config.json", "preprocessor_config.json"} & set(tree["files"])
        case = CASES[data[0] % len(CASES)] | {
            "files": {name: tree["files"][name] for name in names},
            "metadata": {key.encode(): str(x).encode() for key, x in tree["metadata"].items()},
        }
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return
    shutil.rmtree(scratch / "model", ignore_errors=True)
    model = ndserve.load(write_stand_in(scratch / "model", case))
    (model.detect if "detect" in model.metadata["tasks"] else model.classify)(PHOTO)
