import pytest
from onnx import parser

from ndserve.transforms.rows import find_row_mixing

OPSETS = '<ir_version: 10, opset_import: ["": 21, "own": 1]>'


def find(body, x="float[N, 2] x", functions=""):
    text = f"{OPSETS} g ({x}) => (float[N, 2] y) {{ {body} }} {functions}"
    return find_row_mixing(parser.parse_model(text))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            '["/encoder/x"] y, scale, zero = DynamicQuantizeLinear(x)',
            "the operator DynamicQuantizeLinear (node '/encoder/x') has one scale for the whole "
            "batch",
        ),
        ("[n] y = own.Relu(x)", "the operator Relu (node 'n') is not known to keep rows apart"),
        (
            "y = Softmax<axis = 0>(x)",
            "the operator Softmax (output 'y') is used in a way that may mix rows",
        ),
        (
            "[n] s = Shape(x) f = Cast<to = 1>(s) y = Add(x, f)",
            "the operator Shape (node 'n') lets the batch size into the values",
        ),
        (
            "[n] y = RandomNormalLike(x)",
            "the operator RandomNormalLike (node 'n') draws random numbers",
        ),
        (
            """c = Constant<value = bool {1}>() [n] m = If(c) <
                then_branch = a () => (float p) { p = ReduceMax(x) },
                else_branch = b () => (float q) { q = ReduceMin(x) }
            > y = Add(x, m)""",
            "the operator If (node 'n') is not known to keep rows apart",
        ),
        ("y = Transpose(x)", "the output 'y' does not have one row for each row sent"),
        ("y = Add(x, missing)", "the graph is malformed"),
        ("a = Relu(y) y = Add(x, a)", "the graph is malformed"),
    ],
)
def test_the_cause_is_named(body, cause):
    assert find(body) == cause


def test_an_input_needs_a_free_batch():
    assert find("y = Relu(x)", "float[1, 2] x") == "the input 'x' has a fixed batch of 1"
    assert find("y = Relu(x)", "float x") == "the input 'x' has no batch axis"


def test_nodes_may_come_in_any_order():
    assert find("y = Add(x, a) a = Softmax(x)") is None
    assert "Softmax" in find("y = Add(x, a) a = Softmax<axis = 0>(x)")


def test_a_function_is_judged_by_its_body():
    def define(axis):
        header = '<domain: "own", opset_import: ["": 21]>'
        return f"{header} F (a) => (b) {{ b = Softmax<axis = {axis}>(a) }}"

    assert find("y = own.F(x)", functions=define(1)) is None
    assert "Softmax" in find("y = own.F(x)", functions=define(0))


def test_numbers_that_explode_do_not_hang_the_analysis():
    steps = " ".join(
        f"s{i + 1} = Mul(s{i}, s{i}) c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(60)
    )
    body = f"s0 = Shape<start = 1>(x) c0 = Identity(s0) {steps} y = Relu(x)"
    assert find(body, "float[N, S, 3] x") is None
