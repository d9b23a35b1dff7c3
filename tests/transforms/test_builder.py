"""The builder's nodes run in old files as in new ones, and inside subgraphs."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto

from ndserve.transforms.builder import Tape, Value
from ndserve.transforms.graphs import get_opset, get_subgraphs

X = np.array([1, -2], np.float32)

every_age = pytest.mark.parametrize(("ir_version", "opset"), [(3, 7), (6, 11), (7, 13), (10, 21)])


def parse(ir_version, opset, text):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]>{text}')


def run(model, **feeds):
    onnx.checker.check_model(model)
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, feeds)[0].tolist()


@every_age
def test_nodes_with_constants_go_before_a_graphs_own(ir_version, opset):
    model = parse(ir_version, opset, "g (float[2] x) => (float[2, 1] y) { y = Neg(column) }")
    tape = Tape("new/", get_opset(model))
    tape.alias((1 - Value(tape, "x", TensorProto.FLOAT) * 3).unsqueeze(1), "column")
    tape.insert_into(model.graph, 0)
    assert run(model, x=X) == [[2], [-7]]
    assert not model.graph.initializer and not tape.nodes


@every_age
def test_one_tape_serves_several_subgraphs(ir_version, opset):
    text = """g (bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { q = Neg(x) },
        else_branch = b () => (float[2] r) { s = Abs(x) } > }"""
    model, tape = parse(ir_version, opset, text), Tape("new/", opset)
    for body in get_subgraphs(model.graph.node[0]):
        tape.alias(Value(tape, body.node[0].output[0], TensorProto.FLOAT) + 10, body.output[0].name)
        tape.insert_into(body)
    assert run(model, c=np.array(True), x=X) == [9, 12]
    assert run(model, c=np.array(False), x=X) == [11, 12]


def test_a_copy_keeps_the_attributes_and_takes_other_inputs():
    text = "g (float[2] x) => (float[2] y) { unused = LeakyRelu<alpha = 0.5>(x) }"
    model, tape = parse(10, 21, text), Tape("new/")
    [result] = tape.copy(model.graph.node[0], [-Value(tape, "x")])
    tape.alias(result, "y")
    tape.insert_into(model.graph)
    assert run(model, x=X) == [-0.5, 2]
