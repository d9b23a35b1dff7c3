"""Run over the idle CUDA libraries: writes down what onnxruntime's partitioner decides."""

import json
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import ndserve
from ndserve import layers as L
from ndserve.core.limits import DEFAULT_LIMITS, OFFLINE_LIMITS
from ndserve.core.source import Variant
from ndserve.formats.network import make_blueprint
from ndserve.loading.models import start
from ndserve.runtime import devices
from ndserve.runtime.arena import ModelArenas
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RequestMaker
from ndserve.runtime.session import Session
from ndserve.tasks.metadata import describe_model
from tests.layers.cases import CASES
from tests.support.graphs import random_stack, write_onnx

GPU = devices.Device(0)

# LpPool has no CUDA kernel. The nodes have no names, and some of them only work out a shape.
FOREIGN = """g (float[N, 2, T] x) => (float[N, M] y) <int64[1] two = {2}, int64[1] rest = {-1}> {
    pooled = LpPool<kernel_shape = [1]>(x)
    rows = Shape<end = 1>(x)
    more = Mul(rows, two)
    target = Concat<axis = 0>(more, rest)
    y = Reshape(pooled, target)
}"""


class Stray(L.Layer):
    """Leaves the GPU: always, only under a mask, or only inside a Scan."""

    when: str

    def emit(self, g, x):
        def leave(value):
            return value.apply("LpPool", kernel_shape=[1])

        def step(states, slices):
            return [states[0] + leave(slices[0].unsqueeze(1)).squeeze(1)]

        if self.when == "scan":
            steps = x.transpose(2, 0, 1)
            return g.scan(step, [g.full(x.shape[:2], 0.0)], [steps])[0].transpose(1, 2, 0)
        return x.apply("Abs") if self.when == "masked" and x.mask is None else leave(x)


def variants(case, random, sizes, source):
    requests = RequestMaker(source.signature, (), OFFLINE_LIMITS)
    inputs = case.draw_inputs(random, sizes)
    for shapes in [{}, *case.masks]:
        variant = requests.make(inputs | case.draw_masks(random, sizes, shapes), None, None).variant
        yield variant
        if source.signature.loops:
            yield variant._replace(stateful=True)


def every_layer():
    placed = []
    for case in CASES:
        random = case.random()
        sizes = case.draw_sizes(random)
        for free in {False, any(axis.free for axis in case.axes)}:
            source = make_blueprint(case.draw_network(random, sizes, free=free), {}).source
            for variant in variants(case, random, sizes, source):
                try:
                    graph = source.graph(variant._replace(cuda=True))
                except ndserve.InputError:
                    # A network that looks ahead has no stateful variant.
                    assert variant.stateful
                    continue
                nodes = Session(graph, GPU, ModelArenas(OFFLINE_LIMITS)).cpu_nodes
                kind = {"masked": bool(variant.masks), "stateful": variant.stateful}
                placed.append({"case": case.name, "cpu_nodes": nodes, **kind})
    return placed


def cpu_forms():
    cells = [L.GravesLSTM(4), L.SimpleRnn(4, "relu"), L.LSTM(4, "softsign"), L.LSTM(4)]
    graph = make_blueprint(random_stack(cells, (3, None)), {}).source.graph(Variant())
    return sorted(
        node.split(":")[0] for node in Session(graph, GPU, ModelArenas(OFFLINE_LIMITS)).cpu_nodes
    )


def engine_of(stack, **settings):
    blueprint = make_blueprint(random_stack(stack, (3, None)), settings)
    return start(blueprint, "m", "1", "cuda", DEFAULT_LIMITS)


def strays(folder):
    stack = [Stray(when, name=when) for when in ("always", "masked", "scan")]
    engine = engine_of([*stack, L.GravesLSTM(2)])
    at_load = describe_model(engine)["cpu_layers"]
    masked = {"input": np.ones((1, 3, 2)), "input_mask": np.ones((1, 2))}
    engine._get_session(engine.make_request(masked).variant)
    foreign = ndserve.load(write_onnx(folder / "foreign.onnx", FOREIGN), device="cuda")
    return {
        "at load": at_load,
        "after a mask": describe_model(engine)["cpu_layers"],
        "foreign": foreign.metadata["cpu_layers"],
    }


def options(**settings):
    engine = engine_of([L.LSTM(2)], **settings)
    session = engine._sessions[Variant()]._session
    given = session.get_provider_options()[devices.CUDA]
    return given | {"device": describe_model(engine)["device"]}


def refusal(action):
    try:
        action()
    except ndserve.NdserveError as error:
        return f"{type(error).__name__}: {error}"


def main(folder):
    found = {name: refusal(partial(devices.choose_device, name)) for name in ("cuda", "cuda:2")}
    # Nothing can run on these libraries, so the probe is left out, and then the warm-up too.
    with mock.patch.object(devices, "probe_cuda", return_value=None):
        found["failed run"] = refusal(lambda: engine_of([L.Conv1D(2, 2)]))
        with mock.patch.object(Engine, "_warm_up"):
            found |= {
                "layers": every_layer(),
                "cpu forms": cpu_forms(),
                "strays": strays(folder),
                "defaults": options(),
                "chosen": options(device="cuda:1", tf32=True),
                "failed start": refusal(lambda: options(device="cuda:2")),
            }
    (folder / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
