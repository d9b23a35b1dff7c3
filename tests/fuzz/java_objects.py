"""A Java object stream, and what is made of it as an entry of a zip's objects/."""

import json
from contextlib import suppress

import msgspec

from ndserve.core.card import FREE, Signature, TensorSpec
from ndserve.core.errors import ModelError
from ndserve.core.scaling import Scalings
from ndserve.core.settings import Settings
from ndserve.formats.dl4j.companions import read_companions
from ndserve.formats.dl4j.java_streams import read_java
from ndserve.formats.dl4j.saved_objects import open_entries
from ndserve.formats.dl4j.zips import open_zip
from ndserve.formats.make_card import make_card
from ndserve.formats.model_files import ModelFiles, classify_stream
from tests.fuzz.mutations import mutate_bytes, mutate_tree, values_by_key, written, zipped
from tests.support.zips import java, parse_streams, process, schema

SIGNATURE = Signature(
    (TensorSpec("x", "float32", (FREE, 2)),),
    (TensorSpec("y", "float32", (FREE, 3), made_by="softmax"),),
)
SCHEMA = schema(a="Double", y=["p", "q", "r"], b="Integer")
TREES = [SCHEMA, json.loads(process(SCHEMA, "a")), {"labels": {"0": "p", "1": "q", "2": "\ud800"}}]
KNOWN = values_by_key(TREES)


def seeds(scratch):
    yield from (java(json.dumps(tree)) for tree in TREES)
    yield java({"steps": json.dumps(TREES[1]), "classes": {"p": 0, "q": 1, "r": 2}})
    yield from parse_streams().values()


def mutate(data, random, scratch):
    if random.random() < 0.5:
        with suppress(ModelError, TypeError, ValueError, RecursionError):
            trees = mutate_tree([json.loads(read_java(data))], random, KNOWN)
            return java("".join(map(json.dumps, trees)))
    return mutate_bytes(data, random)


def run(data, scratch):
    """No object may fail a load, so here even a ModelError is a finding."""
    entries = {"objects/labels": data, "objects/mine": data}
    try:
        with open_zip(written(scratch / "objects.zip", zipped(entries))) as archive:
            kinds = {name: classify_stream(name, archive.open(name)) for name in entries}
            saved = open_entries(archive, kinds, None)
        library, files = read_companions(ModelFiles(), Settings(), SIGNATURE, entries=saved)
        card = make_card(SIGNATURE, Settings(), Scalings(), None, "dl4j", library)
    except ModelError as error:
        raise AssertionError(error) from error
    assert not card.transform or card.process or "rows" in card.refusals
    msgspec.json.encode([library, files.ignored])
