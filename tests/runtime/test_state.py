"""State names the version and the files that it came from."""

import numpy as np
import pytest

from ndserve.core.errors import StateConflict
from ndserve.tasks.metadata import describe_model
from tests.support.graphs import recurrent_network

from .engines import engine_of, predict

STEP = np.ones((1, 3))


def carried(first, second):
    """The second step, on one engine, of a sequence that began on another."""
    state = predict(engine_of(recurrent_network(), **first), STEP, state={}).state
    return predict(engine_of(recurrent_network(), **second), STEP, state=state)["output"]


@pytest.mark.parametrize(("first", "second"), [("a", "a"), (None, "a"), ("a", None)])
def test_state_carries_on_unless_revisions_are_known_to_differ(first, second):
    whole = predict(engine_of(recurrent_network()), np.ones((1, 3, 2)))["output"]
    got = carried({"revision": first}, {"revision": second})
    np.testing.assert_allclose(got, whole[..., 1], atol=1e-6)


@pytest.mark.parametrize(
    ("second", "reason"),
    [({"revision": "b"}, "have changed"), ({"version": "2", "revision": "a"}, "from version '1'")],
)
def test_state_from_other_files_is_a_conflict(second, reason):
    with pytest.raises(StateConflict, match=reason):
        carried({"revision": "a"}, second)


def test_the_metadata_has_the_revision():
    metadata = describe_model(engine_of(recurrent_network(), revision="a"))
    assert (metadata["version"], metadata["revision"], metadata["cpu_layers"]) == ("1", "a", [])
