"""A revision changes with whatever changes an answer, and with nothing else."""

import hashlib
import json
import subprocess

import numpy as np
import pytest

import ndserve
from tests.support.graphs import TABLE, recurrent_network, write_look_up
from tests.support.server import COMMAND
from tests.support.zips import stack, write_affine, write_zip


def revision(path, **settings):
    return ndserve.load(path, settings=settings).metadata["revision"]


def test_external_weights_count(tmp_path):
    first, same = (revision(write_look_up(tmp_path / name)) for name in "ab")
    assert first == same != revision(write_look_up(tmp_path / "c", 2 * TABLE))


def test_settings_count_unless_they_only_say_how_to_serve(tmp_path):
    path = write_affine(tmp_path / "model.zip")
    # As in the first release, so that state which was saved with it continues.
    bare = hashlib.sha256(hashlib.sha256(path.read_bytes()).digest()).hexdigest()[:12]
    assert revision(path) == revision(path, max_batch_size=2, device="cpu") == bare
    changes = [{"labels": ["a", "b"]}, {"labels": ["b", "a"]}]
    changes += [{"inputs": {"input": {"mean": 0, "std": std}}} for std in (1, 1.5)]
    assert len({bare, *(revision(path, **change) for change in changes)}) == 5


def test_a_plugins_code_counts(tmp_path):
    write_zip(tmp_path / "model.zip", stack({"@class": "com.acme.Times"}))
    found = set()
    for factor in 2, 3:
        (tmp_path / f"times{factor}.py").write_text(
            "from ndserve import layers\n"
            "class Times(layers.Layer, dl4j='com.acme.Times'):\n"
            f"    def emit(self, g, x): return x * {factor}.0\n"
        )
        flags = (
            f"inspect model.zip --json --plugin times{factor}.py --set inputs.input.shape=[-1,1]"
        )
        found.add(
            json.loads(subprocess.check_output([*COMMAND, *flags.split()], cwd=tmp_path))[
                "revision"
            ]
        )
    assert len(found) == 2


def test_state_does_not_outlive_a_change_of_scaling(tmp_path):
    recurrent_network().export(path := tmp_path / "net.onnx")
    state = ndserve.load(path).predict(np.ones((1, 3, 2)), state={}).state
    scaled = ndserve.load(path, settings={"inputs": {"input": {"mean": 1, "std": 2}}})
    with pytest.raises(ndserve.StateConflict):
        scaled.predict(np.ones((1, 3, 2)), state=state)
