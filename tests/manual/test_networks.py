"""The manual's plug-ins, against what NumPy works out."""

import subprocess

import numpy as np

from tests.manual.answers import matches
from tests.support.manual import blocks
from tests.support.server import COMMAND
from tests.support.zips import layer, stack, write_zip


def test_the_worked_plugins_compute_what_the_page_says(tmp_path):
    for name in "half.py", "scaled.py":
        [text] = blocks("networks.md", f"python file={name}")
        (tmp_path / name).write_text(text)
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
    command = [*COMMAND, *"run model.zip in.npy --expect out.npy".split()]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert matches(blocks("networks.md", "text", "Writing layers")[0], refused.stderr)
    command += "--plugin half.py --plugin scaled.py".split()
    assert "output: matches" in subprocess.check_output(command, cwd=tmp_path, text=True)
