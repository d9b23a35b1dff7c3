"""Memory that a request or a model took comes back."""

import itertools
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from ndserve import layers as L
from ndserve.runtime import arena
from ndserve.runtime.session import Stop
from tests.support.graphs import grower, random_stack, write_onnx
from tests.support.server import wait_until

from .engines import MIB, engine_of, predict, resident

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs malloc_trim")


def test_a_huge_run_is_not_paid_for_for_good(tmp_path, monkeypatch):
    monkeypatch.setattr(arena, "_TRIM_SECONDS", 0.05)
    engine = engine_of(grower(tmp_path))
    before = resident()
    # In a variant, which has had no small run to warm it.
    assert predict(engine, [50 * MIB], ["y", "big"])["big"].nbytes == 200 * MIB
    wait_until(lambda: resident() < before + 50 * MIB, 20)


def test_a_result_that_outlives_a_trim_comes_back_too(tmp_path, monkeypatch):
    monkeypatch.setattr(arena, "_TRIM_SECONDS", 0.01)
    engine = engine_of(grower(tmp_path))
    before = resident()
    held = predict(engine, [50 * MIB], ["big"])["big"][-5:]
    trimmer = engine._sessions[engine.make_request([1], ["big"]).variant]._trimmer
    wait_until(lambda: not trimmer._pending)
    assert resident() > before + 150 * MIB
    assert held.tolist() == [1] * 5
    del held
    wait_until(lambda: resident() < before + 50 * MIB, 20)


def test_a_dropped_engine_takes_its_arena_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(arena, "_TRIM_SECONDS", 3600)
    engine = engine_of(grower(tmp_path))
    before = resident()
    predict(engine, [50 * MIB])
    assert resident() > before + 150 * MIB
    del engine
    assert resident() < before + 50 * MIB


def test_cycling_through_outputs_keeps_few_variants():
    engine = engine_of(random_stack([L.Dense(500) for _ in range(6)], (500,)))
    names = [f"layer{n}" for n in range(6)]
    choices = [list(c) for size in (1, 2, 3) for c in itertools.combinations(names, size)]
    levels = []
    for part in choices[:10], choices[10:]:
        for outputs in part:
            assert list(predict(engine, np.ones((1, 500)), outputs)) == outputs
        levels.append(resident())
    # Each of the 31 later variants has up to 6 MB of weights, which are too few to be shared.
    assert levels[1] < levels[0] + 80 * MIB


def test_all_of_a_models_sessions_stay_within_one_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(arena, "_TRIM_SECONDS", 3600)
    names = [f"v{n}" for n in range(4)]
    copies = " ".join(f"{name} = Neg(y)" for name in names)
    text = f"""g (int64[1] n) => (float y) <float[1] one = {{1}}> {{
        big = Expand(one, n) y = ReduceSum<keepdims = 0>(big) {copies} }}"""
    engine = engine_of(write_onnx(tmp_path / "m.onnx", text), max_run_bytes=150 * MIB)
    before = resident()
    for name in "y", *names:
        engine.run([engine.make_request([25 * MIB], [name])], Stop())
        assert before + 90 * MIB < resident() < before + 150 * MIB


def test_the_limit_holds_when_malloc_reuses_the_pages_of_a_trimmed_arena():
    """A process comes to this state by chance, once its heap has a large gap."""
    heap_only = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
    test = f"{__file__}::{test_all_of_a_models_sessions_stay_within_one_limit.__name__}"
    command = [sys.executable, "-m", "pytest", "--quiet", test]
    ended = subprocess.run(command, env=os.environ | heap_only, capture_output=True, timeout=120)
    assert b"1 passed" in ended.stdout, ended.stdout.decode()
