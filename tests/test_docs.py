"""The manual's commands and snippets, run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from ndserve.settings import parse_settings
from tests.examples.test_examples import iou
from tests.support.paths import MODELS, ROOT
from tests.support.server import COMMAND, serving
from tests.support.zips import layer, stack, write_zip

ADDRESS = "http://127.0.0.1:8080"
DIRECT = os.environ | {"no_proxy": "*"}


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.fixture(scope="module")
def address():
    with serving() as server:
        yield str(server.base_url).rstrip("/")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_readmes_curl_line_gets_the_right_boxes(address):
    [line] = re.findall(r"^    (curl .*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    command = f"{line.replace(ADDRESS, address)} --silent --noproxy '*'"
    [found] = json.loads(subprocess.check_output(command, shell=True, cwd=ROOT))["detections"]
    drawn = {x["label"]: x["box"] for x in json.loads((MODELS / "shapes/sample.json").read_text())}
    assert sorted(box["label"] for box in found) == sorted(drawn)
    assert all(iou(box["box"], drawn[box["label"]]) > 0.85 for box in found)


@pytest.mark.parametrize(
    ("language", "program", "name"),
    [("sh", "sh", "call.sh"), ("java", "java", "Predict.java"), ("js", "node", "call.mjs")],
)
def test_the_call_from_each_language_gets_a_label(language, program, name, address, tmp_path):
    if not (shutil.which(program) and shutil.which("curl")):
        pytest.skip(f"needs {program} and curl")
    [text] = blocks("http.md", language)
    (tmp_path / name).write_text(text.replace(ADDRESS, address))
    printed = subprocess.check_output([program, tmp_path / name], cwd=ROOT, env=DIRECT)
    [[best]] = json.loads(printed)["top"]["output"]
    assert best["label"] == ("3" if language == "sh" else str(best["class"]))


@pytest.mark.parametrize(("page", "printed"), [("python.md", "triangle"), ("http.md", "[[")])
def test_python_snippets_run(page, printed, address, tmp_path):
    (tmp_path / "models").symlink_to(MODELS)
    script = "\n".join(blocks(page, "python")).replace(ADDRESS, address)
    assert printed in subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    )


@pytest.mark.parametrize("page", ["models.md", "pictures.md"])
def test_every_model_toml_example_is_valid(page):
    for text in blocks(page, "toml"):
        assert parse_settings(tomllib.loads(text)) != parse_settings()


def test_the_worked_plugins_compute_what_the_page_says(tmp_path):
    (tmp_path / "half.py").write_text("\n".join(blocks("plugins.md", "python")))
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


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not heading or heading in anchors, (page.name, target, heading)
