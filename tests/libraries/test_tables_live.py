"""ndserve against scikit-learn, LightGBM and XGBoost, from the conversion to the answer."""

import pytest

import ndserve
from tests.libraries import environment
from tests.libraries.table_comparison import (
    check_refusal,
    compare_alone,
    compare_among_callers,
    compare_odd_cells,
)
from tests.support.server import serving

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not environment.is_installed(), reason="needs `make libraries`"),
]

EVERY_NUMBER = ["age", "monthly fee (€)", "2nd score", "größe", "visits/week"]
EVERY_COLUMN = ["age", "tier", "monthly fee (€)", "region", "2nd score", "grade", *EVERY_NUMBER[3:]]
# Each of these goes to a server too, and takes gaps in just these columns.
SERVED = {
    "mixed-logistic": ["age", "monthly fee (€)", "plan"],
    "mixed-forest-doubles": ["age", "monthly fee (€)", "plan"],
    "mixed-closed": ["age", "monthly fee (€)"],
    "forest-gaps": [],
    "histogram-gaps": EVERY_NUMBER,
    "knn": [],
    "tfidf-foreign-pairs": [],
    "lightgbm-gaps": EVERY_NUMBER,
    "xgboost-gaps": EVERY_NUMBER,
    "lightgbm-zeros-categories": EVERY_COLUMN,
    "xgboost-categories": EVERY_COLUMN,
}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    out = tmp_path_factory.mktemp("models")
    return out, environment.save_tables(out)


def test_every_model_gives_its_librarys_answer_or_refuses_a_cell_by_name(converted):
    (out, names), faults, gaps = converted, {}, {}
    for name in names:
        answers = environment.read_answers(out, name)
        if answers["refusal"]:
            assert check_refusal(out / name, answers) == [], name
            continue
        found = compare_alone(ndserve.load(out / name), answers)
        gaps[name] = compare_odd_cells(out / name, answers, found)
        faults |= {name: found.faults} if found.faults else {}
    assert faults == {}
    assert {name: gaps[name] for name in SERVED} == SERVED


def test_callers_who_share_batches_get_the_librarys_answers(converted):
    out, _ = converted
    with serving(*(out / name for name in SERVED)) as server:
        for name in SERVED:
            answers = environment.read_answers(out, name)
            assert compare_among_callers(name, server, answers).faults == [], name
            assert server.get(f"/models/{name}").json()["batching"] is True, name
