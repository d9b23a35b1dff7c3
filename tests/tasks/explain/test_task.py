"""What the `Explain` task promises to whoever drives it."""

import subprocess
import sys

import numpy as np
import pytest

import ndserve
from ndserve import layers as L
from ndserve.core.errors import InputError
from ndserve.core.explain_options import ExplainOptions
from ndserve.tasks.explain.task import Explain
from ndserve.tasks.inputs import Inputs
from tests.support.graphs import random_stack

NETWORK = random_stack([L.Dense(2, name="dense")], (3,))


def test_a_lone_sample_and_its_baseline_need_no_batch_axis():
    x, baseline = np.array([1, -2, 3]), np.array([3, 2, 1])
    found = ndserve.load(NETWORK).explain(x, target=1, baseline=baseline)["input"]
    assert found.shape == (3,)
    np.testing.assert_allclose(found, (x - baseline) * NETWORK.get_weights()["dense/W"][:, 1], 1e-4)


def test_what_cannot_be_drawn_is_refused_before_any_run():
    task = Explain(ndserve.load(NETWORK)._engine, ExplainOptions(), will_draw=True)
    with pytest.raises(InputError, match="a heat map needs an image"):
        task.prepare(Inputs(np.ones((1, 3))))


def test_importing_the_task_leaves_out_the_methods():
    code = "import sys, ndserve.tasks.explain.task; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert not {"ndserve.tasks.explain.methods", "ndserve.transforms.probes", "PIL"} & set(loaded)
