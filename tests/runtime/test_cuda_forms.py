"""The graphs and the padded batches that are meant for a GPU, with their numbers from the CPU."""

import numpy as np
import onnx
import pytest

from ndserve import layers as L
from ndserve.runtime import engine as engines
from ndserve.runtime.devices import Device
from ndserve.runtime.session import Session
from tests import reference
from tests.layers.cases import CASES
from tests.layers.harness import assert_close, check
from tests.oracle import fixtures
from tests.oracle.case import Case
from tests.oracle.comparison import Outcome, judge
from tests.oracle.jvm import LATEST
from tests.support.graphs import random_stack, recurrent_network, write_onnx
from tests.support.sequences import CARRY_STATE, check_steps_and_chunks

from .engines import MIB, engine_of, predict

pytestmark = pytest.mark.slow

# Where the CPU has a fused operator and the GPU has not.
PEEPHOLES = {"GravesLSTM", "GravesBidirectionalLSTM"}
FUSING = ("HardSigmoid", "Identity", "ReLU", "Sigmoid", "SoftSign", "Tanh")
CHANGED = [
    case
    for case in CASES
    if case.name.removeprefix("recurrent-") in FUSING or case.name.startswith("Graves")
]


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """Engines believe that they are on CUDA. This lists their operators, and each run's rows."""
    found = {"operators": [], "rows": []}

    class OnTheCpu(Session):
        def __init__(self, graph, device, arenas, **options):
            super().__init__(graph, Device(), arenas, **options)
            found["operators"] += [n.op_type for n in onnx.load_from_string(graph.model).graph.node]

        def run(self, values, feeds, stop=None):
            found["rows"].append(len(next(iter(feeds.values()))))
            return super().run(values, feeds, stop)

    monkeypatch.setattr(engines, "choose_device", lambda name: "cuda")
    monkeypatch.setattr(engines, "Session", OnTheCpu)
    return found


@pytest.mark.parametrize("case", CHANGED, ids=lambda case: case.name)
def test_scanned_cells_agree_with_the_reference(case, tmp_path, seen):
    check(case, tmp_path, free=True)
    assert "Scan" in seen["operators"]


@pytest.mark.parametrize("case", CARRY_STATE, ids=lambda case: case.name)
def test_state_survives_the_forms_and_the_padding(case, tmp_path):
    check_steps_and_chunks(case, tmp_path)


def test_the_recordings_of_dl4j_agree(tmp_path, seen):
    fixtures.unpack(LATEST, tmp_path)
    cases = [Case.load(folder) for folder in sorted(tmp_path.iterdir())]
    verdicts = [judge(case) for case in cases if PEEPHOLES & set(case.description.classes)]
    assert [str(item) for item in verdicts if item.outcome is not Outcome.AGREED] == []
    assert "Scan" in seen["operators"] and 64 in seen["rows"]


def test_cells_that_cudnn_has_stay_fused(seen):
    engine_of(random_stack([L.LSTM(2), L.SimpleRnn(2)], (3, None)))
    assert {"LSTM", "RNN", "Scan"} & set(seen["operators"]) == {"LSTM", "RNN"}


def test_batches_are_padded_to_sizes_that_were_warmed(seen):
    stack = [L.EmbeddingSequence(5, 3), L.GlobalPooling("avg")]
    network = random_stack(stack, (None,))
    engine = engine_of(network, {"max_batch_size": 12})
    assert seen["rows"][1:] == [1, 2, 4, 8, 12]
    random = np.random.default_rng(0)
    for counts, want in [([1], 1), ([3], 4), ([2, 3], 8), ([4, 1, 4], 12), ([13], 13)]:
        feeds = [
            {"input": random.integers(5, size=(n, 4)), "input_mask": np.tri(n, 4)} for n in counts
        ]
        answers = engine.run([engine.make_request(item) for item in feeds])
        assert seen["rows"][-1] == want
        for item, answer in zip(feeds, answers, strict=True):
            expected = reference.run_stack(stack, network.get_weights(), item)["output"]
            assert_close(answer["output"], expected)


def test_rows_that_may_mix_are_never_padded(tmp_path, seen):
    text = "g (float[N, 1] x) => (float[N, 1] y) { total = ReduceSum(x) y = Div(x, total) }"
    engine = engine_of(write_onnx(tmp_path / "g.onnx", text))
    assert predict(engine, [[1], [1], [2]])["y"].tolist() == [[0.25], [0.25], [0.5]]
    predict(engine_of(recurrent_network(), {"batching": False}), np.ones((3, 3, 2)))
    assert seen["rows"] == [1, 3, 1, 3]


def test_padding_never_puts_a_request_over_the_limit(seen):
    engine = engine_of(random_stack([L.Upsampling1D(1024)], (1, None)), max_run_bytes=3 * MIB)
    assert max(seen["rows"]) >= 4
    assert predict(engine, np.ones((3, 1, 256)))["output"].shape == (3, 1, 256 * 1024)
    assert seen["rows"][-1] == 3


def test_buckets_that_do_not_fit_are_left_out(seen):
    engine = engine_of(random_stack([L.RepeatVector(50_000)], (1,)), max_run_bytes=MIB)
    predict(engine, np.ones((5, 1)))
    assert seen["rows"][1:] == [1, 2, 4, 5]
