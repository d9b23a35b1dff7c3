"""Run over the idle CUDA libraries: prints the backward nodes that would leave the GPU."""

import json
import sys
from unittest import mock

from ndserve.formats.network import make_blueprint
from ndserve.loading.models import start
from ndserve.runtime import devices
from ndserve.runtime.engine import Engine
from tests.layers.cases import CASES
from tests.runtime.engines import backward_request


def cpu_nodes(case, *, free):
    random = case.random()
    sizes = case.draw_sizes(random)
    network = case.draw_network(random, sizes, free=free)
    engine = start(make_blueprint(network, {}), "m", "1", "cuda")
    signature = engine.card.signature
    masks = case.draw_masks(random, sizes, case.masks[0] if case.masks else {})
    request = backward_request(
        engine,
        case.draw_inputs(random, sizes) | masks,
        {spec.name: 1.0 for spec in signature.outputs},
        [*(x.name for x in signature.required_inputs if not x.vocabulary), *network.weight_shapes],
    )
    return engine._open_session(request.variant).cpu_nodes


if __name__ == "__main__":
    # Nothing can run on these libraries.
    with (
        mock.patch.object(devices, "probe_cuda", return_value=None),
        mock.patch.object(Engine, "_warm_up"),
    ):
        cases = enumerate(CASES[:: int(sys.argv[1])])
        print(json.dumps({case.name: cpu_nodes(case, free=i % 2) for i, case in cases}))
