import numpy as np
import onnxruntime as ort
import pytest

import ndserve
from tests.support.graphs import write_onnx
from tests.support.server import serving


def write_pools(path, channels, pools):
    body = " ".join(f"x{n + 1} = {pool}(x{n})" for n, pool in enumerate(pools))
    ends = f"(float[N, {channels}, H, W] x0) => (float[N, {channels}, A, B] x{len(pools)})"
    return write_onnx(path, f"g {ends} {{ {body} }}")


def draw_pool(random):
    kernel, strides = random.integers(1, 6, 2), random.integers(1, 4, 2)
    pads = np.tile(random.integers(0, kernel), 2) * random.integers(0, 2, 4)
    window = f"kernel_shape = {kernel.tolist()}, strides = {strides.tolist()}"
    kind, ceil = random.choice(["MaxPool", "AveragePool"]), random.integers(2)
    return f"{kind}<{window}, pads = {pads.tolist()}, ceil_mode = {ceil}>"


@pytest.mark.parametrize("seed", range(30))
def test_just_the_sizes_that_leave_no_result_are_refused(tmp_path, seed):
    """With three channels, onnxruntime gives an empty result or an error, and does not crash."""
    random = np.random.default_rng(seed)
    path = write_pools(tmp_path / "m.onnx", 3, [draw_pool(random), draw_pool(random)])
    model, session = ndserve.load(path), ort.InferenceSession(path, None, ["CPUExecutionProvider"])
    options = ort.RunOptions()
    options.log_severity_level = 4
    for size in random.integers(1, 12, (20, 2)):
        x = np.ones((1, 3, *size), np.float32)
        try:
            [want] = session.run(None, {"x0": x}, options)
        except Exception:
            want = np.empty(0)
        if want.size:
            assert model.predict(x)["x2"].shape == want.shape
        else:
            with pytest.raises(ndserve.InputError):
                model.predict(x)


def test_a_small_picture_does_not_end_the_server(tmp_path):
    """onnxruntime's blocked pool divides by its result's height. The trial at load tries 8 too."""
    pools = ["MaxPool<kernel_shape = [3, 3], strides = [2, 2]>"] * 3
    with serving(write_pools(tmp_path / "m.onnx", 16, pools)) as server:
        small = server.post("/models/m/predict", json={"inputs": np.ones((1, 16, 8, 8)).tolist()})
        assert small.status_code == 400 and "too small" in small.json()["error"]
        assert server.predict("m", {"x0": np.ones((2, 16, 15, 15))})["x3"].shape == (2, 16, 1, 1)
