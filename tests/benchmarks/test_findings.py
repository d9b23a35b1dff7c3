"""Ratios and verdicts are the right way round, and a missing figure is never a pass."""

import shutil

import pytest

from benchmarks import pairs
from benchmarks.findings import Target
from benchmarks.page import Page
from benchmarks.quantized import COSINE, MAP_LOST, RMS_ERROR, SAME_CLASS
from benchmarks.record import DOCS, Record
from benchmarks.rounds import LATENCY, THROUGHPUT
from benchmarks.sections import SECTIONS, dl4j, int8, rewrites
from benchmarks.sections.servers import ASGI, OURS, V2


def cell(row, figure, *values, failed=False):
    checks = {"answers": 9, "wrong": int(failed), "non_2xx": 0, "socket_errors": 0}
    runs = [{figure: value, **checks} for value in values]
    labels = {"row": row, "server": row, "setting": f"{row} at {values[0]}"}
    return {"figure": figure, "failed": failed, "runs": runs, **labels}


def verdicts(section, cases):
    rows = [target.row(cases) for target in SECTIONS[section].TARGETS]
    return {what: (measured, met.strip("*")) for what, _, measured, met in rows}


def test_a_lead_is_over_the_peers_best_median():
    cells = [
        *(cell(OURS, LATENCY, 1, 1, 50), cell("mosec", LATENCY, 9), cell("mosec", LATENCY, 3)),
        *(cell(OURS, THROUGHPUT, 120), cell("mosec", THROUGHPUT, 100, 100, 900)),
        *(cell("mosec", THROUGHPUT, 10), cell(V2, THROUGHPUT, 90)),
        *(cell(ASGI, THROUGHPUT, 60), cell("bentoml", THROUGHPUT, 15)),
    ]
    found = verdicts("servers", {"mlp": cells})
    assert found["mlp: lead in latency over mosec"] == ("3.00x", "yes")
    assert found["mlp: lead in throughput over mosec"] == ("1.20x", "no")
    assert found["mlp: throughput in V2 binary, relative to msgpack"] == ("0.750x", "no")
    assert found["mlp with no fast path: lead in throughput over BentoML"] == ("4.00x", "yes")
    assert found["lenet: lead in latency over mosec"] == ("not measured", "")


def test_a_server_with_a_wrong_answer_has_no_figure():
    cells = [cell(OURS, LATENCY, 1), cell(OURS, THROUGHPUT, 9, failed=True)]
    cases = {"mlp": [*cells, cell("mosec", LATENCY, 9)]}
    assert set(verdicts("servers", cases).values()) == {("not measured", "")}
    *_, checks = SECTIONS["servers"].tables(cases)
    assert "| ndserve, ndserve at 9 | 9 | 1 | 0 | 0 |" in checks


def rewritten(alone, batched, optimizations=("winograd",)):
    shapes = {
        shape: {"ms": {"session": [lead], "ndserve": [1]}, "errors": {"session": 0, "ndserve": 0}}
        for shape, lead in ((rewrites.ALONE, alone), ("16 rows, 1 thread", batched))
    }
    return {"optimizations": optimizations, "optimization_bytes": 0, "shapes": shapes}


def quantized(gain, has_vnni=True):
    """The answers are as good as the speed."""
    scores = {COSINE: gain, SAME_CLASS: gain, RMS_ERROR: 0, MAP_LOST: 0.1 / gain, "mAP": 1}
    return {"session": [gain], "int8": [1], "has_vnni": has_vnni, **scores}


def figures_when_ours_takes(time):
    """Every other side takes 1."""
    life = {"ready": [time], "memory": [time], "idle": [time]}
    lives = {"ndserve": life, "mosec": {"ready": [1], "memory": [1]}}
    sizes = {"usual": [1], "tenfold": [10 * time]}
    networks = "LeNet BidirectionalGraph GravesLSTM TinyYOLO ResNet50".split()
    embedders = ["sentence-transformers", "session", "fastembed"]
    embedders += [f"infinity {runtime}" for runtime in ("onnxruntime", "openvino", "torch")]
    pair = {"checkout": [time], "release": [1]}
    start = dict.fromkeys((LATENCY, "ready", "memory"), pair)
    start[THROUGHPUT] = {"checkout": [1 / time], "release": [1]}
    return {
        "release": {name: {"starts": [start]} for name in ("mlp", "lenet", "bigtensor")},
        "rewrites": dict.fromkeys(rewrites.WORKLOADS, rewritten(1 / time, 1 / time)),
        "jpeg": {"1280x720": {"array": [1], "jpeg": [time]}},
        "text": {
            "mixed": {"ndserve": [time]} | {name: [1] for name in embedders},
            "query": {"session": [1], "ndserve": [time]},
            "bulk": {"alone": [1], "beside": [time]},
        },
        "dl4j": {name: {"dl4j": [1], "ndserve": [time]} for name in networks},
        "footprint": {"lenet": lives, "tinyyolo": lives},
        "isolation": {"health": {"p99": time}, "mlp": {"p99": time}},
        "growth": {c: {"time": sizes, "memory": sizes} for c in ("batch", "sequence", "models")},
        "int8": dict.fromkeys(int8.WORKLOADS, quantized(1 / time)),
        "gradients": {name: {"forward": [1], "backward": [time]} for name in ("lenet", "tinyyolo")},
    }


@pytest.mark.parametrize(("time", "met"), [(0.1, "yes"), (30, "no")])
def test_quick_meets_each_target_and_slow_misses_it(time, met):
    for section, cases in figures_when_ours_takes(time).items():
        assert {verdict for _, verdict in verdicts(section, cases).values()} == {met}, section


def test_a_rewritten_model_is_judged_by_its_worst_shape():
    cases = {"VGG16": rewritten(1.4, 0.9), "YOLO2": rewritten(0.9, 0.9, optimizations=[])}
    found, least = verdicts("rewrites", cases), "least lead at 1 and 16 rows, on 1 and 2 threads"
    assert found["VGG16: lead over a plain session"] == ("1.40x", "yes")
    assert found[f"VGG16: {least}"] == ("0.900x", "no")
    assert found[f"YOLO2: {least}"] == ("0.900x", "")


@pytest.mark.parametrize(("has_vnni", "met"), [(True, "no"), (False, "")])
def test_only_a_picture_models_speed_needs_vnni_for_a_verdict(has_vnni, met):
    found = verdicts("int8", dict.fromkeys(("ResNet-18", "MiniLM"), quantized(1.5, has_vnni)))
    assert found["ResNet-18 in int8: lead over a plain float32 session"] == ("1.50x", met)
    assert found["MiniLM in int8: lead over a plain float32 session"] == ("1.50x", "no")


@pytest.mark.parametrize(("value", "met"), [(0.8999, "**no**"), (1.1, "yes"), (1.1001, "**no**")])
def test_both_bounds_hold_before_rounding(value, met):
    assert Target("", lambda _: value, at_least=0.9, at_most=1.1).row({})[-1] == met


def test_pairs_alternate_and_drop_the_warm_up():
    clock = iter(range(6)).__next__
    assert pairs.interleave({"a": clock, "b": clock}, 2) == {"a": [3, 4], "b": [2, 5]}
    assert pairs.paired_ratio([2, 20, 9], [1, 10, 90]) == 2


def test_an_interval_is_as_wide_as_the_groups_differ():
    values = [0.9, 0.95, 1, 1.05, 1.1]
    assert pairs.confidence_interval([values] * 5) == (1, 1)
    assert pairs.confidence_interval([[value] * 5 for value in values]) == pytest.approx((0.9, 1.1))


def write_page(record):
    Page(record).write()
    return record.page.read_text()


def test_a_rerun_replaces_only_its_own_figures_and_each_names_its_machine(tmp_path):
    first = Record(tmp_path)
    first.keep("int8", "MiniLM", quantized(7), "Here.")
    first.keep("int8", "SST-2", quantized(6), "Here.")
    for network in dl4j.NETWORKS:
        first.keep("dl4j", network.name, {"dl4j": [7], "ndserve": [1]}, "Here.")
    second = Record(tmp_path)
    second.keep("int8", "SST-2", quantized(3), "There.")
    second.keep("dl4j", "LeNet", {"dl4j": [3], "ndserve": [1]}, "There.")
    page = write_page(second)
    assert "- **A**: Here.\n- **B**: There.\n" in page
    assert all(x in page for x in ("| 3.00x to 7.00x | A, B |", "| 7.00x | A |", "| 3.00x | B |"))
    assert "6.00x" not in page
    assert "| Ultralytics | not measured |  |" in page


def test_the_page_lists_only_the_targets_that_are_missed(tmp_path):
    record = Record(tmp_path)
    for name, backward in ("lenet", 3), ("tinyyolo", 5):
        record.keep("gradients", name, {"forward": [1], "backward": [backward]}, "Here.")
    page = write_page(record)
    assert "ndserve meets 1 and misses 1," in page
    assert "| tinyyolo: time of `backward`, relative to `predict` | at most 4x | 5.00x |\n" in page
    assert "lenet: time of `backward`" not in page
    record.keep("gradients", "tinyyolo", {"forward": [1], "backward": [3]}, "Here.")
    assert "| Missed |" not in write_page(record)


def test_the_page_says_what_the_fast_path_gains(tmp_path):
    cells = [cell(OURS, LATENCY, 1), cell(ASGI, LATENCY, 2)]
    cells += [cell(OURS, THROUGHPUT, 50), cell(ASGI, THROUGHPUT, 10)]
    (record := Record(tmp_path)).keep("servers", "mlp", cells, "Here.")
    assert "\n| mlp | 2.00x | 5.00x |\n" in write_page(record)


def test_the_page_shows_the_saved_figures(tmp_path):
    shutil.copy(DOCS / "performance.json", tmp_path)
    assert write_page(Record(tmp_path)) == (DOCS / "performance.md").read_text()
