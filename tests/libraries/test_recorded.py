"""ndserve against the libraries' recorded answers, which needs neither torch nor a network."""

import functools
import io
import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import ndserve
from tests.libraries.catalogue import ANSWERED, CATALOGUE, DETECTORS
from tests.libraries.comparison import check_refusal, compare
from tests.libraries.photos import PHOTOS, SIZES, photo_file
from tests.libraries.recording import read_arrays, read_case
from tests.libraries.samples import sample
from tests.libraries.stand_ins import SHOWN, write_for_wide_photo, write_stand_in
from tests.support.commands import run_command

PREPARATIONS = read_case("preparations")
# The arithmetic is the library's, but a crop with Pillow's filters can tip a rounding.
MOST_LEVELS, MEAN_LEVELS = 1.5, 0.02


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


@pytest.mark.parametrize("name", ANSWERED)
def test_an_export_serves_as_its_folder_does(name, tmp_path):
    folder, answers = write_for_wide_photo(name, tmp_path / "folder")
    run_command("export", folder, "-o", tmp_path / "alone.onnx")
    models = ndserve.load(folder), ndserve.load(tmp_path / "alone.onnx")
    for key in "image", "detector", "labels", "tasks":
        assert models[0].metadata[key] == models[1].metadata[key]
    wide, task = photo_file("wide").read_bytes(), CATALOGUE[name].task
    options = {"threshold": answers[-1]["threshold"]} if task == "detect" else {}
    [want], [got] = (getattr(model, task)(wide, **options) for model in models)
    assert got == want and len(got) == len(answers[-1]["found"])


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.slow
def test_boxes_are_served_drawn_run_on_a_folder_and_explained(name, tmp_path):
    folder, [_, answer] = write_for_wide_photo(name, tmp_path / "model")
    want, wide = sorted(x["class"] for x in answer["found"]), photo_file("wide").read_bytes()
    with TestClient(ndserve.create_app([folder])) as client:
        url = f"/models/model/detect?threshold={answer['threshold']}"
        first, second = client.post(url, files=[("f", ("f", wide))] * 2).json()["detections"]
        drawn = client.post(url, content=wide, headers={"accept": "image/png"})
    assert want and sorted(x["class"] for x in first) == want and first == second
    changed = np.asarray(Image.open(io.BytesIO(drawn.content))) != Image.open(io.BytesIO(wide))
    x1, y1, _, y2 = first[0]["box"]
    assert changed[int(y1 + y2) // 2, max(0, int(x1) - 2) : int(x1) + 3].any()

    flags = "--threshold", str(answer["threshold"]), "-o", str(out := tmp_path / "boxes.jsonl")
    run_command("run", folder, PHOTOS, *flags)
    *_, last = map(json.loads, out.read_text().splitlines())
    np.testing.assert_allclose(
        [x["box"] for x in last["detections"]], [x["box"] for x in first], 1e-6
    )

    options = {"method": "saliency", "target": "box:0", "threshold": answer["threshold"]}
    [target] = ndserve.load(folder).explain(wide, **options).targets
    assert target["box"] == first[0]["box"]
    options |= {"method": "integrated_gradients", "steps": 4}
    assert ndserve.load(folder).explain(wide, **options).targets == [target]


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
