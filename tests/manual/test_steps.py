"""Every page's commands and snippets, run in order and as they are written."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.manual.answers import matches
from tests.manual.reader import Reader
from tests.manual.steps import find_steps
from tests.support.manual import PAGES
from tests.support.paths import MODELS, ROOT
from tests.support.zips import nd4j, write_affine

FIRST_PAGES = ("README.md", "quickstart.md")


def write_supposed_files(folder):
    """What the later pages suppose their reader to have."""
    shutil.copytree(ROOT / "docs/examples", folder / "docs/examples")
    for name in "model.zip", "churn.zip", "my-models/mine/model.zip":
        write_affine(folder / name)
    (folder / "in.bin").write_bytes(nd4j(np.array([[1, 2]], "float32")))
    (folder / "out.bin").write_bytes(nd4j(np.array([[12, 24]], "float32")))
    (folder / "customers.csv").write_text("id,age,visits,churned\na,31,2,0\nb,58,7,1\n")
    for name in "photo.jpg", "photos/a.jpg", "pictures/a.jpg":
        (folder / name).parent.mkdir(exist_ok=True)
        Image.open(MODELS / "shapes/sample.png").convert("RGB").save(folder / name)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name in FIRST_PAGES else pytest.mark.slow)
        for page in PAGES
        if find_steps(page.read_text())
    ],
)
def test_a_reader_can_follow_the_page(page, address, tmp_path):
    shutil.copytree(MODELS, tmp_path / "models")
    if page.name not in FIRST_PAGES:
        write_supposed_files(tmp_path)
    with Reader(tmp_path, address) as reader:
        for step in find_steps(page.read_text()):
            reader.follow(step)


@pytest.mark.parametrize(
    ("shown", "right"),
    [
        ('{"label": "3", "score": 0.998, "box": [10, 2.5]}', True),
        ('{"label": "3", ...}', True),
        ('{..., "box": [10, ...]}', True),
        ('{"label": "8", ...}', False),
        ('{"label": "3", "score": 0.996, ...}', False),
        ('{"label": "3", "score": 1, ...}', False),
        ('{"label": "3"}', False),
        ('{"label": "3", "score": 0.998', False),
        ('{"name": ..., "box": ...}', False),
    ],
)
def test_a_wrong_answer_on_a_page_is_noticed(shown, right):
    assert matches(shown, '{"label":"3","score":0.99761,"box":[10,2.5]}') == right
