"""The manual's plug-ins, against what NumPy works out."""

import subprocess

import numpy as np

from tests.support.manual import blocks
from tests.support.server import COMMAND
from tests.support.zips import layer, stack, write_zip


def test_the_worked_plugins_compute_what_the_page_says(tmp_path):
    (tmp_path / "half.py").write_text("\n".join(blocks("networks.md", "python", "Writing layers")))
    flatten = {"cnnToFeedForward": {"numChannels": 2, "inputHeight": 1, "inputWidth": 2}}
    scaled = {"@class": "com.acme.ScaledDenseLayer", "nin": 4, "nout": 1, "outputScale": 2}
    config = stack(
        layer("ActivationLayer"),
        scaled | {"activationFn": {"@class": "com.acme.ActivationBent"}},
        preprocessors={"0": {"@class": "com.acme.HalfChannelsPreProcessor"}, "1": flatten},
    )
    write_zip(tmp_path / "model.zip", config, [1, 2, 3, 4, 5])
    x = np.random.default_rng(0).normal(size=(2, 4, 1, 2))
    x[1, 2, 0, 0] = -9999
    z = np.stack([x[0, 2:], x[1, :2]]).reshape(2, 4) @ [[1], [2], [3], [4]] + 5
    np.save(tmp_path / "in.npy", x)
    np.save(tmp_path / "out.npy", 2 * ((np.sqrt(z * z + 1) - 1) / 2 + z))
    command = [*COMMAND, *"run model.zip in.npy --expect out.npy --plugin half.py".split()]
    assert "output: matches" in subprocess.check_output(command, cwd=tmp_path, text=True)
