"""KServe's InferenceRESTClient. test_stock_clients.py runs this."""

import asyncio
import os

import httpx
import numpy as np
import pytest
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from kserve.utils.numpy_codec import from_np_dtype

from tests.stock_clients.common import (
    DTYPES,
    KEY,
    assert_classified,
    each_table,
    either_shape,
    extremes,
    shape_columns,
)

either_form = pytest.mark.parametrize("binary", [False, True])


def call(method, *arguments):
    async def run():
        async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
            url = f"http://{os.environ['HTTP_ADDRESS']}"
            return await getattr(client, method)(url, *arguments, headers={"x-api-key": KEY})

    return asyncio.run(run())


def infer(model, arrays, binary, outputs=()):
    inputs = [InferInput(name, list(x.shape), from_np_dtype(x.dtype)) for name, x in arrays.items()]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        # The client itself refuses FP16 in JSON.
        tensor.set_data_from_numpy(array, binary_data=binary or array.dtype == "float16")
    request = InferRequest(
        model,
        inputs,
        parameters={"binary_data_output": binary},
        request_outputs=[RequestedOutput(name) for name in outputs],
    )
    return {tensor.name: tensor.as_numpy() for tensor in call("infer", request, model).outputs}


def test_health():
    assert call("is_server_live") and call("is_server_ready")
    assert call("is_model_ready", "affine") and not call("is_model_ready", "none")


@either_form
@pytest.mark.parametrize("datatype", DTYPES)
def test_every_datatype_with_several_inputs_and_outputs(datatype, binary):
    a, b = extremes(datatype)
    got = infer(f"swap-{datatype}", {"a": a, "b": b}, binary)
    np.testing.assert_array_equal(got["c"], b, strict=True)
    np.testing.assert_array_equal(got["d"], a, strict=True)
    assert list(infer(f"swap-{datatype}", {"a": a, "b": b}, binary, ["d"])) == ["d"]


@either_form
def test_the_numbers_are_those_of_our_own_routes(binary):
    saved = np.load(os.environ["DIGITS"])
    got = infer("digits", {"input": saved["x"]}, binary)["output"]
    np.testing.assert_array_equal(got, saved["want"])


@each_table
@either_shape
@either_form
def test_a_tensor_for_each_column_gives_labels_as_strings(model, shape, binary):
    got = infer(model, shape_columns(model, shape), binary)
    assert_classified(model, got["output_label"], got["output_probability"])


@either_form
def test_masks_and_state(binary):
    x = np.array([[[1, 2, 3]]], "float32")
    masked = infer("summing", {"input": x, "input_mask": np.array([[1, 1, 0]])}, binary)
    assert masked["output"].tolist() == [[[1, 3, 0]]]
    state = infer("summing", {"input": x}, binary, ["output", "state/sum/h"])
    del state["output"]
    assert infer("summing", {"input": x} | state, binary)["output"].tolist() == [[[7, 9, 12]]]


@either_form
def test_an_error_arrives_with_its_message(binary):
    with pytest.raises(httpx.HTTPStatusError, match=r"expected \[-1, 2\].*400"):
        infer("affine", {"input": np.ones((1, 3))}, binary)
    with pytest.raises(httpx.HTTPStatusError, match=r"did you mean 'affine'.*404"):
        infer("afine", {"input": np.ones((1, 2))}, binary)
