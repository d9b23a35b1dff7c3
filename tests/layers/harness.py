"""Everything that must hold for every case."""

import os

import numpy as np
import onnx
import onnxruntime

import ndserve

# `make gpu-check` sets this.
DEVICE = os.environ.get("NDSERVE_DEVICE", "cpu")


def check(case, folder, *, free):
    random = case.random()
    sizes = case.draw_sizes(random)
    network = case.draw_network(random, sizes, free=free)
    weights, path = network.get_weights(), folder / "model.onnx"
    network.export(path)
    _check_export(onnx.load(path), weights)
    bare = _bare_session(path)
    model, exported = ndserve.load(network, device=DEVICE), ndserve.load(path, device=DEVICE)

    for drawn in [sizes, case.draw_sizes(random, sizes)] if free else [sizes]:
        inputs = case.draw_inputs(random, drawn)
        for mask_shapes in [{}, *case.masks]:
            feeds = inputs | case.draw_masks(random, drawn, mask_shapes)
            expected = case.expected(weights, feeds)
            answers = {"network": model.predict(feeds)}
            answers["export"] = exported.predict(feeds, outputs=list(expected))
            assert list(answers["export"]) == list(expected)
            if not mask_shapes:
                answers["bare onnxruntime"] = _run_bare(bare, feeds, list(answers["network"]))
            if model.metadata["batching"]:
                answers["row by row"] = _row_by_row(model, feeds)
            shapes = {name: x.shape for name, x in feeds.items()}
            for how, answer in answers.items():
                for name, got in answer.items():
                    assert_close(got, expected[name], case.tolerance, f"{how}: {name} of {shapes}")
            assert model.metadata["cpu_layers"] == []
            _check_declared_shapes(model.metadata["outputs"], answers["network"])


def assert_close(got, expected, tolerance=1e-5, what=""):
    """Within `tolerance` of the largest expected value."""
    assert (got.dtype, got.shape) == (np.float32, expected.shape), what
    scale = np.abs(expected[np.isfinite(expected)]).max()
    assert scale > 0, f"{what}: an answer of zeros proves nothing"
    np.testing.assert_allclose(
        got, expected, rtol=0, atol=tolerance * scale, equal_nan=False, err_msg=what
    )


def _check_export(model, weights):
    onnx.checker.check_model(model, full_check=True)
    assert {opset.domain for opset in model.opset_import} == {""}
    assert set(_domains(model.graph)) <= {""}
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for name, values in weights.items():
        assert name.count("/") == 1
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored[name]), values, strict=True)


def _domains(graph):
    for node in graph.node:
        yield node.domain
        for attribute in node.attribute:
            yield from _domains(attribute.g)


def _check_declared_shapes(specs, answer):
    for spec in specs:
        sizes = zip(spec["shape"], answer[spec["name"]].shape, strict=True)
        assert all(declared in (-1, size) for declared, size in sizes), spec


def _bare_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _run_bare(session, feeds, names):
    return dict(zip(names, session.run(names, feeds), strict=True))


def _row_by_row(model, feeds):
    rows = range(len(next(iter(feeds.values()))))
    answers = [model.predict({name: x[[row]] for name, x in feeds.items()}) for row in rows]
    return {name: np.concatenate([answer[name] for answer in answers]) for name in answers[0]}
