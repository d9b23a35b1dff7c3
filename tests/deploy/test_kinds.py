"""This environment serves a model of each kind. `make lowest-versions` runs it in its own."""

import pytest

from tests.deploy.kinds import REQUESTS, Kinds
from tests.support.server import serving


@pytest.mark.slow
def test_each_kind_of_model_gives_its_references_answer(tmp_path):
    kinds = Kinds(tmp_path)
    with serving(kinds.models) as server:
        for model in REQUESTS:
            kinds.check(server, model)
        # A library that was built for another NumPy prints one, and carries on.
        assert "Traceback" not in server.logged
