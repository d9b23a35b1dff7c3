"""A DL4J zip and its configuration in every dialect, on to its ONNX graphs."""

import io
import json
import re
import tarfile
import zipfile
from contextlib import suppress
from functools import cache
from itertools import chain, islice, zip_longest

import numpy as np

from ndserve.core.errors import InputError, ModelError
from ndserve.core.limits import DEFAULT_LIMITS
from ndserve.core.source import Variant
from ndserve.formats.dl4j.dialects import WITHOUT_EFFECT
from ndserve.formats.dl4j.zips import COEFFICIENTS, CONFIGURATION
from ndserve.formats.model_files import ModelFiles
from ndserve.loading.models import read_blueprint
from tests.fuzz.mutations import (
    mutate_bytes,
    mutate_tree,
    mutate_zip,
    values_by_key,
    written,
    zipped,
)
from tests.support.paths import ROOT
from tests.support.zips import (
    nd4j,
    normalizer,
    schema,
    stack,
    write_affine,
    write_classifier,
    write_zip,
)

# Fields that only training reads are most of a configuration, and changing them finds nothing.
UNREAD = WITHOUT_EFFECT - {
    "@class",
    "layername",
    "variables",
    "nin",
    "nout",
    "eps",
    "pnorm",
    "k",
    "alpha",
}
UNREAD -= {key for key in UNREAD if re.search("format|activation|mode$", key)}
UNREAD |= {
    "seed",
    "stepfunction",
    "optimizationalgo",
    "defaultconfiguration",
    "minimize",
    "cachemode",
}


def recorded():
    """Zips that DL4J saved, a release at a time in turn."""

    def of_release(path):
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith(".zip"):
                    yield archive.extractfile(member).read()

    paths = sorted((ROOT / "tests/oracle/recorded").glob("*.tar.xz"))
    return filter(None, chain.from_iterable(zip_longest(*map(of_release, paths))))


@cache
def known():
    configurations = (
        zipfile.ZipFile(io.BytesIO(data)).read(CONFIGURATION)
        for data in islice(recorded(), 0, None, 3)
    )
    return values_by_key(map(json.loads, configurations), UNREAD)


def seeds(scratch):
    scaled = normalizer("STANDARDIZE", b"\0", [1, 2], [3, 4])
    yield write_affine(scratch / "seed", normalizer=scaled).read_bytes()
    columns = json.dumps(schema(a="Double", b="Double", y=["p", "q", "r"]))
    yield write_classifier(scratch / "seed", labels=["p", "q", "r"], schema=columns).read_bytes()
    oldest = stack({"dense": {"nIn": 1, "nOut": 1, "activationFunction": "relu"}})
    yield write_zip(scratch / "seed", oldest, [1, 0], mode="JAVACPP").read_bytes()
    # Each recording that has a class, or a spelling of one, that no earlier one had.
    seen = set()
    for data in recorded():
        archive = zipfile.ZipFile(io.BytesIO(data))
        words = set(re.findall(rb'"[\w.]*[a-zA-Z]"', archive.read(CONFIGURATION)))
        if words - seen:
            seen |= words
            names = (name for name in archive.namelist() if "updater" not in name)
            yield zipped({name: archive.read(name) for name in names}, zipfile.ZIP_DEFLATED)


def mutate(data, random, scratch):
    def change(entries):
        if random.random() < 0.9:
            with suppress(KeyError, ValueError, RecursionError):
                tree = mutate_tree([json.loads(entries[CONFIGURATION])], random, known(), UNREAD)
                entries[CONFIGURATION] = "".join(map(json.dumps, tree))
                return
        name = random.choice([CONFIGURATION, COEFFICIENTS, *entries])
        entries[name] = mutate_bytes(entries.get(name, b""), random)

    return mutate_zip(data, random, scratch, change)


def run(data, scratch):
    files = ModelFiles(model=written(scratch / "model.zip", data))
    try:
        source = read_blueprint(files, {}, DEFAULT_LIMITS).source
    except ModelError as error:
        # A change of size needs a change of weights, or it would never reach the graph.
        if not (needed := re.search(r"but the layers in \S+ need (\d{1,5})$", str(error))):
            raise
        configuration = zipfile.ZipFile(io.BytesIO(data)).read(CONFIGURATION)
        write_zip(files.model, configuration, nd4j(np.ones((1, int(needed[1])), "float32")))
        source = read_blueprint(files, {"dl4j_release": "M1"}, DEFAULT_LIMITS).source
    source.graph(Variant())
    masks = tuple(
        (spec.name, ())
        for spec in source.signature.required_inputs
        if spec.time_axis and spec.maskable
    )
    for variant in [Variant(masks=masks), Variant(stateful=True)] if masks else ():
        with suppress(InputError):
            source.graph(variant)
