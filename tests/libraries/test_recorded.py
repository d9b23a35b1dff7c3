"""ndserve against the libraries' recorded answers, which needs neither torch nor a network."""

import functools

import numpy as np
import pytest

import ndserve
from tests.libraries.catalogue import CATALOGUE
from tests.libraries.comparison import check_refusal, compare
from tests.libraries.photos import SIZES, photo_file
from tests.libraries.recording import read_arrays, read_case
from tests.libraries.samples import sample
from tests.libraries.stand_ins import SHOWN, write_stand_in

ANSWERED = [name for name, entry in CATALOGUE.items() if not entry.is_refused]
PREPARATIONS = read_case("preparations")
# Two implementations of one filter round differently, by a gray level or two in a few places.
# A wrong filter, crop or padding moves most values by more.
MOST_LEVELS, MEAN_LEVELS = 2.5, 0.25


def check_preparation(model, shapes, samples):
    level = np.ptp(samples) / 255
    for photo, shape, want in zip(SIZES, shapes, samples, strict=True):
        got = model.predict(photo_file(photo).read_bytes())[SHOWN]
        assert list(got.shape) == shape, photo
        levels = abs(sample(got) - want) / level
        assert levels.max() <= MOST_LEVELS and levels.mean() <= MEAN_LEVELS, photo


@pytest.mark.parametrize("name", ANSWERED)
def test_a_model_gets_the_input_that_its_library_gives_it(name, tmp_path):
    case, arrays = read_case(name), read_arrays(name)
    outputs = {output: arrays[output][0] for output in case["outputs"]}
    write_stand_in(tmp_path, case, outputs, show_input=True)
    model = ndserve.load(tmp_path, settings=CATALOGUE[name].settings)
    check_preparation(model, case["shapes"], arrays["samples"])


@pytest.mark.parametrize("name", ANSWERED)
def test_a_models_outputs_become_its_librarys_answer(name, tmp_path):
    entry, case, arrays = CATALOGUE[name], read_case(name), read_arrays(name)

    @functools.cache
    def model_for(photo):
        outputs = {output: arrays[output][list(SIZES).index(photo)] for output in case["outputs"]}
        folder = write_stand_in(tmp_path / photo, case, outputs)
        return ndserve.load(folder, settings=entry.settings)

    assert entry.task in model_for("wide").metadata["tasks"]
    assert compare(model_for, entry.task, case["answers"]).faults == []


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name not in ANSWERED])
def test_an_export_for_another_task_is_refused_by_name(name, tmp_path_factory):
    # The folder's name must not be what puts the task's into the message.
    folder = write_stand_in(tmp_path_factory.mktemp("export"), read_case(name))
    check_refusal(ndserve.load(folder), CATALOGUE[name].task)


@pytest.mark.parametrize("name", PREPARATIONS)
def test_a_side_file_gives_its_librarys_preparation(name, tmp_path):
    case = {
        "graph": "model.onnx",
        "inputs": {"pixel_values": ["batch_size", 3, "height", "width"]},
        "outputs": {"logits": ["batch_size", 2]},
        "metadata": {},
        "files": PREPARATIONS[name]["files"],
    }
    model = ndserve.load(write_stand_in(tmp_path, case, show_input=True))
    check_preparation(model, PREPARATIONS[name]["shapes"], read_arrays("preparations")[name])
