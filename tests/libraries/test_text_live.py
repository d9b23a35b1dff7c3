"""ndserve against the text libraries themselves, from the export of a model to its answer."""

import pytest

import ndserve
from tests.libraries import environment
from tests.libraries.text_catalogue import HUB_TEXT
from tests.libraries.text_comparison import compare_alone, compare_among_callers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not environment.is_installed(), reason="needs `make libraries`"),
]

# These are one model for each task. `python -m tests.libraries` compares them all.
NAMES = ["minilm", "roberta-classes", "ms-marco"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The models are saved together, as the libraries take long to import."""
    repositories = [HUB_TEXT[name].repository for name in NAMES]
    if not environment.can_download(*repositories):
        pytest.skip(f"needs {', '.join(repositories)} from huggingface.co")
    environment.save_and_ask(out := tmp_path_factory.mktemp("models"), NAMES)
    return out


@pytest.mark.parametrize("name", NAMES)
def test_a_fresh_export_gives_its_librarys_answer_alone_and_among_callers(name, out):
    entry, answers = HUB_TEXT[name], environment.read_answers(out, name)
    assert compare_alone(ndserve.load(out / name), entry, answers).faults == []
    assert compare_among_callers(out / name, entry, answers).faults == []
