"""The manual's commands and snippets, run as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import fields

import numpy as np
import pytest
from PIL import Image

from ndserve.cli.flags import build_parsers
from ndserve.cli.main import main
from ndserve.core.limits import Limits, to_flag
from ndserve.core.settings import parse_settings
from tests.support.boxes import iou
from tests.support.checks import close
from tests.support.manual import blocks
from tests.support.paths import MODELS, ROOT
from tests.support.server import COMMAND, serving
from tests.support.zips import layer, nd4j, stack, write_affine, write_zip

ADDRESS = "http://127.0.0.1:8080"
DIRECT = os.environ | {"no_proxy": "*"}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A worked plug-in has a test of its own below, and no test may assume a GPU.
NOT_RUN = ("--plugin", "--device cuda")


def commands(page):
    """The indented lines that call ndserve or curl, without their comments."""
    text = page.read_text().replace("\\\n", "")
    return re.findall(r"^ {4,}((?:ndserve|curl) .*?)(?: +# .*)?$", text, re.MULTILINE)


def is_synopsis(line):
    return bool(re.match(r"ndserve \w+ (MODEL|URL|\[PATH)", line))


@pytest.fixture(scope="module")
def address():
    with serving("--load-test") as server:
        yield str(server.base_url).rstrip("/")


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The working folder, with the files that the pages suppose their reader to have."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(MODELS)
    for name in "model.zip", "churn.zip", "my-models/mine/model.zip":
        write_affine(tmp_path / name)
    (tmp_path / "in.bin").write_bytes(nd4j(np.array([[1, 2]], "float32")))
    (tmp_path / "out.bin").write_bytes(nd4j(np.array([[12, 24]], "float32")))
    (tmp_path / "customers.csv").write_text("id,age,visits,churned\na,31,2,0\nb,58,7,1\n")
    for name in "photo.jpg", "photos/a.jpg", "pictures/a.jpg":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.open(MODELS / "shapes/sample.png").convert("RGB").save(name)
    return tmp_path


def run_curl(words):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    quick = [re.sub(r'"duration": \d+', '"duration": 0.1', word) for word in words]
    subprocess.run([*quick, "--fail", "--silent", "--show-error"], env=DIRECT, check=True)


def run_serve(words):
    free_ports = ["0" if word == "8081" else word for word in words[2:]]
    with serving(*free_ports) as server:
        expected = "idle" if "--model-memory" in words else "ready"
        assert {model["state"] for model in server.states().values()} == {expected}


def run_load(words):
    # Whether a latency budget is met depends on the machine.
    assert status([*words, "--duration", "0.1s", "--warm-up", "0", "--json", "load.json"]) in (0, 3)
    with open("load.json") as file:
        assert json.load(file)["steps"][0]["succeeded"]


def status(words):
    with pytest.raises(SystemExit) as stop:
        main(words[1:])
    return stop.value.code


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_of_each_page_run(page, address, readers_folder):
    if page.name == "networks.md":
        exec("\n".join(blocks(page.name, "python")), {})
    for line in commands(page):
        words = shlex.split(line.replace(ADDRESS, address).replace("$URL", address))
        if is_synopsis(line) or any(part in line for part in NOT_RUN):
            flags = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line)
            assert set(flags) <= set(build_parsers()[1][words[1]]._option_string_actions), line
        elif words[0] == "curl":
            run_curl(words)
        elif words[1] == "serve":
            run_serve(words)
        elif words[1] == "load":
            run_load(words)
        else:
            assert status(words) == 0, line


def test_the_manual_names_every_flag():
    text = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", text)) | {"--help"}
    for command, parser in build_parsers()[1].items():
        for action in parser._actions:
            assert not action.option_strings or named & set(action.option_strings), command
    limits = (ROOT / "docs/limits.md").read_text()
    assert all(f"| `{to_flag(limit.name)}` |" in limits for limit in fields(Limits))


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_readmes_curl_line_gets_the_right_boxes(address):
    [line] = re.findall(r"^    (curl .*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    command = f"{line.replace(ADDRESS, address)} --silent --noproxy '*'"
    [found] = json.loads(subprocess.check_output(command, shell=True, cwd=ROOT))["detections"]
    drawn = {x["label"]: x["box"] for x in json.loads((MODELS / "shapes/sample.json").read_text())}
    assert sorted(box["label"] for box in found) == sorted(drawn)
    assert all(iou(box["box"], drawn[box["label"]]) > 0.85 for box in found)


@pytest.fixture(scope="module")
def blank():
    """What the example LeNet makes of a black picture, worked out from the weights in its zip.

    Every place in a channel then has the same value, so a convolution is a product with the sums
    of its kernels, and pooling changes nothing. The gradients are those of the score for a seven.
    """
    sizes = [20, 20 * 25, 50, 50 * 20 * 25, 800 * 128, 128, 128 * 10, 10]
    with zipfile.ZipFile(MODELS / "digits/model.zip") as archive:
        values = np.frombuffer(archive.read("coefficients.bin")[-4 * sum(sizes) :], ">f4")
    b1, w1, b2, w2, w3, b3, w4, b4 = np.split(values.astype(float), np.cumsum(sizes[:-1]))
    w1, w2 = w1.reshape(20, 25).sum(axis=1), w2.reshape(50, 20, 25).sum(axis=2)
    w3, w4 = w3.reshape(128, 800), w4.reshape(10, 128)
    conv2 = np.maximum(w2 @ np.maximum(b1, 0) + b2, 0)
    flat = np.repeat(conv2, 16)
    dense = np.maximum(w3 @ flat + b3, 0)
    powers = np.exp(w4 @ dense + b4)
    scores = powers / powers.sum()
    at_dense = (scores[7] * (np.eye(10)[7] - scores)) @ w4 * (dense > 0)
    at_conv2 = (at_dense @ w3).reshape(50, 16).sum(axis=1)
    at_input = ((at_conv2 * (conv2 > 0)) @ w2 * (b1 > 0)) @ w1
    gradients = {"input": at_input, "conv2": at_conv2, "dense/W": np.outer(flat, at_dense)}
    return scores, gradients


@pytest.mark.parametrize(
    ("language", "program", "name"),
    [("sh", "sh", "call.sh"), ("java", "java", "Predict.java"), ("js", "node", "call.mjs")],
)
def test_the_call_from_each_language_gets_a_label(
    language, program, name, address, blank, tmp_path
):
    if not (shutil.which(program) and shutil.which("curl")):
        pytest.skip(f"needs {program} and curl")
    [text] = blocks("http.md", language)
    (tmp_path / name).write_text(text.replace(ADDRESS, address))
    printed = subprocess.check_output([program, tmp_path / name], cwd=ROOT, env=DIRECT)
    [[best]] = json.loads(printed)["top"]["output"]
    if language == "sh":
        assert best["label"] == "3"
    else:
        scores, _ = blank
        assert best["label"] == str(scores.argmax())
        got = json.loads(printed)["outputs"]["output"]["data"]
        np.testing.assert_allclose(got, [scores], rtol=1e-5)


@pytest.mark.parametrize(("page", "printed"), [("python.md", "triangle"), ("http.md", "[[")])
def test_python_snippets_run(page, printed, address, tmp_path):
    (tmp_path / "models").symlink_to(MODELS)
    script = "\n".join(blocks(page, "python")).replace(ADDRESS, address)
    assert printed in subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    )


def test_the_gradients_snippet_gets_the_right_gradients(blank, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks("gradients.md", "python")), names := {})
    got, (_, want) = names["gradients"], blank
    # All the places in a pool tie, and the sum over them does not depend on which one wins.
    sums = {"input": got["input"].sum(), "conv2": got["conv2"][0].sum(axis=(1, 2))}
    for name, gradient in (got | sums).items():
        close(gradient, want[name])


@pytest.mark.parametrize("page", ["configuration.md", "gpu.md", "pictures.md"])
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
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not heading or heading in anchors, (page.name, target, heading)
