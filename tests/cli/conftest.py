import logging

import numpy as np
import pytest

from ndserve.cli.main import main
from tests.support.zips import normalizer, write_affine


@pytest.fixture
def ndserve(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds net.zip and x.npy; gives its exit and its text."""
    monkeypatch.chdir(tmp_path)
    # `serve` would leave a handler behind, on a stream that is closed with this test.
    monkeypatch.setattr(logging.root, "handlers", [])
    write_affine(tmp_path / "net.zip", normalizer=normalizer("STANDARDIZE", b"\0", [1, 2], [2, 4]))
    np.save("x.npy", [[5, 6]])

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        code, text = stop.value.code, "".join(capsys.readouterr())
        return (1, text + code) if isinstance(code, str) else (code, text)

    return run
