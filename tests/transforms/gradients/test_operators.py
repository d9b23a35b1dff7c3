"""Each rule agrees with central differences of what onnxruntime itself computes."""

import math
import re
import zlib

import numpy as np
import pytest

from ndserve.transforms.gradients.cells import DEFAULT_FUNCTIONS
from ndserve.transforms.gradients.rules import RULES
from tests.support.manual import section
from tests.transforms.gradients.differences import SINGLE, assert_gradients
from tests.transforms.gradients.foreign import load_row
from tests.transforms.gradients.operators import ROWS


def draw_inputs(row, random):
    """No two values are close, nor is one close to a round number, so no step crosses a kink."""
    count = sum(math.prod(shape) for shape in row.shapes.values())
    cells = random.permutation(max(count, 40)) + 0.5
    values = 0.5 + cells / 30 if row.positive else (cells - len(cells) // 2) / max(30, count // 6)
    inputs = {}
    for name, shape in row.shapes.items():
        inputs[name], values = values[: math.prod(shape)].reshape(shape), values[math.prod(shape) :]
        # Large weights would saturate a cell.
        inputs[name] = inputs[name] / 4 if name in "wr" else inputs[name]
    return inputs


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.text[:90]}@{row.opset}")
def test_rule(row, tmp_path, request):
    """As with the layers, the rows take turns at fixed and free sizes."""
    random = np.random.default_rng(zlib.crc32(row.text.encode()))
    inputs, turn = draw_inputs(row, random), random.choice([False, True])
    for free in (False, True) if request.config.getoption("--long") else [turn]:
        check(load_row(row, tmp_path, free=free), inputs, random)


def check(model, inputs, random):
    epsilon = random.normal(size=model.predict(inputs)["y"].shape)
    assert_gradients(
        model.backward(inputs, epsilon),
        lambda arrays: np.sum(epsilon * model.predict(arrays)["y"]),
        inputs,
        random,
        precision=SINGLE,
    )


def test_every_rule_has_a_row():
    assert set(RULES) - set(re.findall(r"\w+", " ".join(row.text for row in ROWS))) == set()


def test_the_manual_lists_the_operators_that_are_covered():
    table = section("explanations.md", "What is covered").partition("| Family |")[2]
    rows = table.partition("\n\n")[0].splitlines()[2:]
    cells = (line.split("|")[2].strip() for line in rows)
    assert {op for cell in cells for op in cell.split(", ")} == {*RULES, *DEFAULT_FUNCTIONS, "Scan"}
