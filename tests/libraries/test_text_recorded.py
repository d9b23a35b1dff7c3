"""ndserve against the text libraries' recorded answers for the tiny BERT, which needs no torch."""

import numpy as np
import pytest

import ndserve
from tests.libraries.recording import read_text_answers
from tests.libraries.text_catalogue import TINY_TEXT
from tests.libraries.text_comparison import (
    check_text_refusal,
    compare_alone,
    compare_among_callers,
    list_requests,
)
from tests.support.commands import run_command
from tests.support.encoders import sigmoid, softmax

ANSWERED = [name for name, entry in TINY_TEXT.items() if not entry.refusal]
# The NumPy reference knows nothing of the keys that the other entries change.
PLAIN = [name for name in ANSWERED if not TINY_TEXT[name].edits]


@pytest.mark.parametrize("name", ANSWERED)
def test_a_folder_and_its_export_give_the_librarys_answer(name, tmp_path):
    entry, answers = TINY_TEXT[name], read_text_answers(name)
    folder = entry.write_tiny(tmp_path / "model").folder
    assert compare_alone(ndserve.load(folder), entry, answers).faults == []
    run_command("export", folder, "-o", tmp_path / "alone.onnx")
    assert compare_alone(ndserve.load(tmp_path / "alone.onnx"), entry, answers).faults == []


@pytest.mark.parametrize("name", ["tiny-unpooled-prompts", "tiny-classes", "tiny-rerank-prompts"])
@pytest.mark.slow
def test_each_of_many_callers_gets_the_librarys_answer(name, tmp_path):
    entry = TINY_TEXT[name]
    folder = entry.write_tiny(tmp_path / "model").folder
    assert compare_among_callers(folder, entry, read_text_answers(name)).faults == []


@pytest.mark.parametrize("name", [name for name in TINY_TEXT if name not in ANSWERED])
def test_a_module_outside_the_graph_is_refused_by_name(name, tmp_path_factory):
    # The folder's name must not be what puts the module's into the message.
    folder = TINY_TEXT[name].write_tiny(tmp_path_factory.mktemp("model")).folder
    check_text_refusal(ndserve.load(folder), TINY_TEXT[name])


@pytest.mark.parametrize("name", PLAIN)
def test_the_numpy_reference_of_the_other_tests_gives_the_librarys_answer(name, tmp_path):
    encoder = TINY_TEXT[name].write_tiny(tmp_path)
    requests = list_requests(TINY_TEXT[name], read_text_answers(name))
    for case in (case for cases in requests for case in cases if not case.options):
        if encoder.head:
            got = (sigmoid if encoder.head == "rerank" else softmax)(encoder.logits(case.input))
        else:
            got = encoder.embed(case.input)
        np.testing.assert_allclose(got, case.values, rtol=0, atol=1e-5, err_msg=str(case))
        assert encoder.is_truncated(case.input) == case.is_truncated, case


def test_no_two_entries_have_the_same_answers_unless_they_should():
    """An entry whose keys changed nothing for the library would pass without being read."""
    groups = {}
    for name in ANSWERED:
        values = str([answer["values"] for answer in read_text_answers(name)])
        groups.setdefault(values, []).append(name)
    assert [names for names in groups.values() if len(names) > 1] == [
        ["tiny-left", "tiny-left-stored"]
    ]
