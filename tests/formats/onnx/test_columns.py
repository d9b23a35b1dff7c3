"""What a converted graph does with each column, and the names that a booster's file gives them."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

import ndserve
from ndserve.core.table import ColumnUse
from ndserve.formats.onnx.source import OnnxSource
from tests.support import tables
from tests.support.tables import FLOAT, INT64, STRING, declare, make_ml

NAMES = ["age", "monthly fee (€)", 'a "b" ]', "größe"]


def find_uses(path, producer=""):
    model = onnx.load(path)
    model.producer_name = producer
    return {x.name: x.uses for x in OnnxSource(model, {}, {}).signature.inputs}


@pytest.mark.parametrize("closed", [False, True])
def test_each_input_of_a_pipeline_has_its_own_use(closed, tmp_path):
    assert find_uses(tables.write_pipeline(tmp_path / "model.onnx", closed=closed)) == {
        "age": (ColumnUse(takes_gaps=True),),
        "plan": (ColumnUse(True, "", tables.PLANS, closed),),
        "monthly_fee____": (ColumnUse(),),
        "visits": (ColumnUse(),),
    }


def test_trees_take_gaps_unless_skl2onnx_lost_their_way(tmp_path):
    path = tables.write_forest(tmp_path / "model.onnx")
    assert find_uses(path, "skl2onnx")["X"] == (ColumnUse(takes_gaps=True),)
    model = onnx.load(path)
    [ways] = (x for x in model.graph.node[0].attribute if "missing" in x.name)
    ways.ints[:] = [0] * len(ways.ints)
    onnx.save(model, path)
    assert find_uses(path, "OnnxMLTools")["X"] == (ColumnUse(takes_gaps=True),)
    assert find_uses(path, "skl2onnx")["X"] == (ColumnUse(),)


def test_a_network_has_no_uses(tmp_path):
    ends = [declare("x", FLOAT, 2)], [declare("y", FLOAT, 2)]
    path = tables.save_graph(tmp_path / "model.onnx", [helper.make_node("Neg", "x", "y")], *ends)
    assert find_uses(path) == {"x": ()}


@pytest.mark.parametrize(
    ("kind", "categories", "want"),
    [
        (STRING, ["a", "z", "nan"], ColumnUse(True, "nan", ("a", "z", "nan"), True)),
        (STRING, ["a", "z", "None"], ColumnUse(True, "None", ("a", "z", "None"), True)),
        (STRING, ["Brick", "None"], ColumnUse(False, "", ("Brick", "None"), True)),
        (STRING, ["", "a"], ColumnUse(True, "", ("", "a"), True)),
        (INT64, [3, 10], ColumnUse(False, "", ("3", "10"), True)),
    ],
)
def test_an_encoder_gives_its_categories_and_any_for_a_gap(kind, categories, want, tmp_path):
    known = {"cats_strings" if kind == STRING else "cats_int64s": categories}
    nodes = [make_ml("OneHotEncoder", "x", "y", zeros=0, **known)]
    ends = [declare("x", kind, 1)], [declare("y", FLOAT, 1, len(categories))]
    assert find_uses(tables.save_graph(tmp_path / "model.onnx", nodes, *ends)) == {"x": (want,)}


@pytest.mark.parametrize(("default", "is_closed"), [({}, True), ({"default_int64": -1}, False)])
def test_an_ordinal_encoder_with_no_value_for_the_unknown_is_closed(default, is_closed, tmp_path):
    nodes = [make_ml("LabelEncoder", "x", "y", keys_strings=["a"], values_int64s=[0], **default)]
    ends = [declare("x", STRING, 1)], [declare("y", INT64, 1)]
    [use] = find_uses(tables.save_graph(tmp_path / "model.onnx", nodes, *ends), "skl2onnx")["x"]
    assert use == ColumnUse(categories=("a",), is_closed=is_closed)


def draw_graph(random, path):
    """Picks, joins, scales and fills the five columns of x at random."""
    nodes, constants, widths = [], {}, {"x": 5}

    def store(values):
        constants[name := f"c{len(constants)}"] = values
        return name

    for y in (f"v{number}" for number in range(8)):
        x, other = (list(widths)[-min(len(widths), random.geometric(0.5))] for _ in range(2))
        width, ones = widths[x], np.ones(widths[x], "float32")
        places = random.integers(width, size=random.integers(1, 4))
        bounds = [store([n]) for n in (places[0], width, 1)]
        fill = {"imputed_value_floats": [1.0], "replaced_value_float": random.choice([np.nan, 7])}
        choices = [
            (make_ml("Imputer", [x], [y], **fill), width),
            (make_ml("Scaler", [x], [y], offset=ones.tolist(), scale=ones.tolist()), width),
            (make_ml("ArrayFeatureExtractor", [x, store(places)], [y]), len(places)),
            (helper.make_node("Gather", [x, store(places)], [y], axis=1), len(places)),
            (helper.make_node("Slice", [x, *bounds], [y]), width - places[0]),
            (helper.make_node("Concat", [x, other], [y], axis=1), width + widths[other]),
            (helper.make_node("Reshape", [x, store([-1, width])], [y]), width),
            (helper.make_node("Mul", [store(ones), x], [y]), width),
        ]
        node, widths[y] = choices[random.integers(len(choices))]
        nodes.append(node)
    nodes.append(make_ml("Scaler", [y], ["y"], offset=[0.0], scale=[1.0]))
    ends = [declare("x", FLOAT, 5)], [declare("y", FLOAT, int(widths[y]))]
    return tables.save_graph(path, nodes, *ends, **constants)


def test_a_column_takes_gaps_just_where_no_nan_reaches_the_answer(tmp_path):
    random, seen = np.random.default_rng(5), set()
    for _ in range(60):
        path = draw_graph(random, tmp_path / "model.onnx")
        session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
        [y] = session.run(None, {"x": np.where(np.eye(5), np.nan, 2).astype("float32")})
        want = (~np.isnan(y).any(axis=1)).tolist()
        assert np.broadcast_to([x.takes_gaps for x in find_uses(path)["x"]], 5).tolist() == want
        seen.add(sum(want))
    assert len(seen) > 3


def write_names(folder, file, names):
    tables.write_forest(folder / "model.onnx")
    text = json.dumps({"learner": {"attributes": {}, "feature_names": names}}, indent=1)
    if file == "model.txt":
        joined = " ".join(name.replace(" ", "_") for name in names)
        text = f"tree\r\nversion=v4\r\nfeature_names={joined}\r\nfeature_infos=none\r\n"
    (folder / file).write_bytes(text.encode())
    return ndserve.load(folder)


@pytest.mark.parametrize("file", ["model.txt", "model.json"])
def test_a_boosters_own_file_names_the_columns(file, tmp_path):
    model, row = write_names(tmp_path, file, NAMES), [1, -2, None, -1]
    record = dict(reversed(list(zip(NAMES, row, strict=True))))
    found = model.predict([record])["output_probability"]
    np.testing.assert_allclose(found, tables.predict_forest([row])[1])
    assert file in model.metadata["settings"]["table.columns"]["source"]


@pytest.mark.parametrize(
    ("file", "names", "note"),
    [
        ("model.txt", [f"Column_{n}" for n in range(4)], None),
        ("model.json", [f"f{n}" for n in range(4)], None),
        ("model.json", [], None),
        ("model.json", [1, 2, 3, 4], None),
        ("model.txt", NAMES[:3], "it names 3 columns and the graph takes 4"),
        ("model.json", ["a", "b", "c", "a"], "a name is empty or repeated"),
    ],
)
def test_names_that_are_generated_or_do_not_fit_are_not_used(file, names, note, tmp_path):
    metadata = write_names(tmp_path, file, names).metadata
    assert "table.columns" not in metadata["settings"]
    assert [x.partition(", since ")[2] for x in metadata["ignored"]] == [note] * bool(note)
