"""ndserve against the libraries themselves, from the export of a model to its answer."""

import pytest

import ndserve
from tests.libraries import environment
from tests.libraries.catalogue import CATALOGUE, HUB
from tests.libraries.comparison import compare

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not environment.is_installed(), reason="needs `make libraries`"),
]


# These are one model of each large library. `python -m tests.libraries` compares them all.
@pytest.mark.parametrize("name", ["resnet18", "resnet-50", "yolov8"])
def test_a_fresh_export_gives_its_librarys_answer(name, tmp_path):
    if name in HUB and not environment.can_download(HUB[name]):
        pytest.skip(f"needs {HUB[name]} from huggingface.co")
    entry = CATALOGUE[name]
    environment.save_and_ask(tmp_path, [name])
    model = ndserve.load(tmp_path / name, settings=entry.settings)
    answers = environment.read_answers(tmp_path, name)
    assert compare(lambda photo: model, entry.task, answers).faults == []
