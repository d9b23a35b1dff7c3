"""Every layer's gradients agree with central differences of the float64 reference."""

import numpy as np

import ndserve
from tests.layers.cases import CASES
from tests.layers.harness import DEVICE
from tests.transforms.gradients.differences import assert_gradients, weighted_sum


def masking_values(layers):
    inner = [layer.layer for layer in layers if hasattr(layer, "layer")]
    own = [layer.masking_value for layer in layers if hasattr(layer, "masking_value")]
    return own + masking_values(inner) if inner else own


def check(case, *, free):
    random = case.random()
    sizes = case.draw_sizes(random)
    network = case.draw_network(random, sizes, free=free)
    weights, model = network.get_weights(), ndserve.load(network, device=DEVICE)
    inputs = case.draw_inputs(random, sizes)
    specs = {spec["name"]: spec for spec in model.metadata["inputs"]}
    smooth = [name for name in inputs if "vocabulary" not in specs[name]]
    for mask_shapes in [{}, *case.masks]:
        feeds = inputs | case.draw_masks(random, sizes, mask_shapes)
        expected = case.expected(weights, feeds)
        epsilons = {
            name: random.normal(size=expected[name].shape) * np.isfinite(expected[name])
            for name in (spec["name"] for spec in model.metadata["outputs"])
        }

        def total(arrays, feeds=feeds, epsilons=epsilons):
            outputs = case.expected(
                {name: arrays[name] for name in weights}, {name: arrays[name] for name in feeds}
            )
            return weighted_sum(epsilons, outputs)

        gradients = model.backward(feeds, epsilons, wrt=[*smooth, *weights])
        assert_gradients(gradients, total, weights | feeds, random, masking_values(case.all_layers))


def pytest_generate_tests(metafunc):
    """With --long every case, and otherwise those that are the first to have some feature."""
    cases, seen = [], set()
    for case in CASES:
        own = {x for layer in case.all_layers for x in features(layer, bool(case.masks))}
        if metafunc.config.getoption("--long") or own - seen:
            cases.append(case)
        seen |= own
    metafunc.parametrize("case", cases, ids=lambda case: case.name)


def features(layer, masked):
    """Its class, its activations, and each of its modes and switches."""
    yield type(layer), masked
    for name, value in vars(layer).items():
        if "activation" in name:
            yield name, value if isinstance(value, str) else type(value)
        elif isinstance(value, str | bool) and name != "name":
            yield type(layer).emit, name, value
        elif isinstance(value, ndserve.layers.Layer):
            yield from features(value, masked)


def test_layer(case, request):
    """Free sizes take other paths through the rules than fixed ones, so the cases take turns."""
    forms = [False, True] if any(axis.free for axis in case.axes) else [False]
    for free in forms if request.config.getoption("--long") else [case.random().choice(forms)]:
        check(case, free=free)
