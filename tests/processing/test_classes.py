"""A value is a probability only where the graph or model.toml says so."""

import math

import pytest
from fastapi.testclient import TestClient

import ndserve
from tests.support.graphs import write_onnx

SIGMOID = 1 / (1 + math.exp(-0.3))


@pytest.fixture
def model(tmp_path):
    def write(operator, width=1, activation=None):
        shape = f"float[N, {width}]"
        text = f"g ({shape} x) => ({shape} y) {{ z = {operator}(x) y = Identity(z) }}"
        write_onnx(tmp_path / "m/model.onnx", text).with_name("labels.txt").write_text("no\nyes")
        if activation:
            (tmp_path / "m/model.toml").write_text(f'[outputs.y]\nactivation = "{activation}"')
        return tmp_path / "m"

    return write


def top(folder, row):
    answer = (
        TestClient(ndserve.create_app(folder)).post("/models/m/predict?top=1", json=[row]).json()
    )
    return answer.get("error") or (
        answer["top"]["y"][0][0]["label"],
        answer["top"]["y"][0][0]["score"],
    )


@pytest.mark.parametrize(
    ("operator", "activation", "row", "want"),
    [
        ("Sigmoid", None, [0.3], ("yes", SIGMOID)),
        ("Sigmoid", "sigmoid", [0.3], ("yes", SIGMOID)),
        ("Identity", "sigmoid", [0.3], ("yes", SIGMOID)),
        ("Identity", "sigmoid", [-1000], ("no", 1)),
        ("Identity", "none", [0.3], ("no", 0.7)),
        ("Identity", "softmax", [1000, 1000.25], ("yes", 1 / (1 + math.exp(-0.25)))),
        ("Softmax", "softmax", [0, 0.3], ("yes", SIGMOID)),
        ("Identity", None, [5, -2], ("no", 5)),
    ],
)
def test_the_score(model, operator, activation, row, want):
    assert top(model(operator, len(row), activation), row) == pytest.approx(want)


@pytest.mark.parametrize(
    ("activation", "value", "cause"),
    [
        (None, 0.3, "[outputs.y]\nactivation = <"),
        ("none", -2, "no probability"),
        ("softmax", 1, "one value"),
    ],
)
def test_a_lone_value_that_is_no_probability_is_refused(model, activation, value, cause):
    assert cause in top(model("Identity", 1, activation), [value])


def test_a_setting_that_the_graph_contradicts_fails_the_load(model):
    with pytest.raises(ndserve.ModelError, match="ends in a softmax"):
        ndserve.load(model("Softmax", 2, "sigmoid"))


def test_an_explanation_does_not_take_a_logit_for_a_probability_either(model):
    unknown = ndserve.load(model("Identity"))
    assert "label" not in unknown.explain([[0.3]]).targets[0]
    with pytest.raises(ndserve.InputError, match="activation = <"):
        unknown.explain([[0.3]], target="yes")
    [target] = ndserve.load(model("Identity", 1, "sigmoid")).explain([[0.3]]).targets
    assert (target["label"], target["value"]) == ("yes", pytest.approx(SIGMOID))
