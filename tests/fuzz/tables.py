"""A CSV, as a file or as a body. An input's first byte picks the options and the model."""

from contextlib import suppress
from dataclasses import replace

from ndserve.cli.run.tables import HINTS, open_lines
from ndserve.core.card import Card, Processing, Signature, TensorSpec
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.core.table import Column, ColumnUse, Rows, TableSpec
from ndserve.wire.csv import decode_csv
from ndserve.wire.csv.options import TableOptions
from ndserve.wire.csv.table import open_table, open_text, read_chunks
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
PARAMETERS = ["", "; header=absent", "; charset=utf-16", "; charset=cp1252; header=present"]
MORE = ["", "; delimiter=space", "; decimal=comma", "; steps=across"]
GAPS = ColumnUse(takes_gaps=True)
TEXTS = [
    "1,2\n3,4e5\n",
    '\ufeffid,a,b\r\n"x, ""y""",1.5,nan\r\n,,\r\nTotal,1,2\r\n',
    "sep=;\na;b\n1,5;\u22122,250\n",
    "A title\n1.234\t2\t\n",
    'Title\n,b, "a" \n0, "x\n y",TRUE\n\n1,,NA\n',
    'a\n1\n\n""\n',
]


def make_card(dtype, size, uses=(), columns=(), named_by_graph=False):
    signature = Signature((TensorSpec("x", dtype, (-1, size), uses=uses),), ())
    table = TableSpec(columns, named_by_graph) if columns else None
    return Card(signature, "onnx", table=table, inputs={"x": Processing()})


CARDS = [
    *(make_card(dtype, size) for dtype in ("float32", "int64", "str") for size in (2, -1)),
    *(make_card("float32", 2, uses) for uses in ((GAPS,), (GAPS, ColumnUse()))),
    *(
        make_card(dtype, 1, (use,), (Column("a", dtype, use),), named_by_graph=True)
        for dtype in ("float32", "str")
        for use in (GAPS, ColumnUse())
    ),
    *(
        make_card(first, 2, (), (Column("a", first, GAPS), Column("b", second)))
        for first in ("float32", "str")
        for second in ("int64", "str")
    ),
]
_STEPS = TensorSpec("x", "float32", (-1, 2, -1), time_axis=2)
SEQUENCES = replace(CARDS[0], signature=Signature((_STEPS,), ()))


def seeds(scratch):
    for options in range(0, 256, 5):
        for text in TEXTS:
            yield bytes([options]) + text.encode(
                DIALECTS[options >> 2 & 3].encoding or "utf-8", "replace"
            )


def mutate(data, random, scratch):
    return mutate_bytes(data, random)


def check(rows):
    if isinstance(rows, Rows):
        assert all(len(rows.get_cells(n)) == rows.count for n in range(len(rows.names)))


def run(data, scratch):
    options = data[0] if data else 0
    flags, card = replace(DIALECTS[options >> 2 & 3], **CHOICES[options & 3]), CARDS[options >> 4]
    content_type = f"text/csv{PARAMETERS[options >> 2 & 3]}{MORE[options & 3]}"
    for target in card, SEQUENCES:
        with suppress(InputError):
            check(decode_csv(data[1:], content_type, target, Limits()))
    lines = open_lines(written(scratch / "rows.csv", data[1:]), flags)
    table = open_table(open_text("rows.csv", lines, flags, HINTS, card), card, [].append)
    for chunk in read_chunks(table, 2):
        check(table.convert(chunk))
