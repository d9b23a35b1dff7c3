"""A CSV for `ndserve run`. An input's first byte picks the options and the model's shape."""

from dataclasses import replace

from ndserve.cli.run.tables import Table
from ndserve.core.card import Card, Processing, Signature, TensorSpec
from ndserve.wire.csv.options import TableOptions
from tests.fuzz.mutations import mutate_bytes, written

CHOICES = [
    {},
    {"keep": ["id"]},
    {"header": False, "columns": ["3-2"]},
    {"header": True, "skip": ["1,4-9"]},
]
DIALECTS = [
    TableOptions(),
    TableOptions(None, ";", ",", 1),
    TableOptions("utf-16"),
    TableOptions("cp1252"),
]
INPUTS = [TensorSpec("x", dtype, (-1, size)) for dtype in ("float32", "int64") for size in (2, -1)]
TEXTS = [
    "1,2\n3,4e5\n",
    '\ufeffid,a,b\r\n"x, ""y""",1.5,nan\r\n,,\r\nTotal,1,2\r\n',
    "sep=;\na;b\n1,5;\u22122,250\n",
    "A title\n1.234\t2\t\n",
]


def seeds(scratch):
    for options in range(0, 64, 3):
        for text in TEXTS:
            yield bytes([options]) + text.encode(
                DIALECTS[options >> 2 & 3].encoding or "utf-8", "replace"
            )


def mutate(data, random, scratch):
    return mutate_bytes(data, random)


def run(data, scratch):
    options = data[0] if data else 0
    flags = replace(DIALECTS[options >> 2 & 3], **CHOICES[options & 3])
    spec = INPUTS[options >> 4 & 3]
    card = Card(Signature((spec,), ()), "onnx", inputs={spec.name: Processing()})
    list(Table(written(scratch / "rows.csv", data[1:]), flags, card).read_batches(2))
