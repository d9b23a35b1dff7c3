import numpy as np
import pytest
from prometheus_client import Histogram

from ndserve.server.scheduling.metrics import Series


@pytest.mark.parametrize("seed", range(5))
def test_observing_in_bulk_counts_as_the_library_does_one_by_one(seed):
    amounts = np.random.default_rng(seed).integers(0, 12, 200 * seed).astype(float).tolist()
    bulk, plain = (Histogram("h", "", registry=None, buckets=(1, 2.5, 5, 10)) for _ in range(2))
    series = Series(bulk)
    for amount in amounts:
        series.observe([amount])
        plain.observe(amount)
    series.flush()
    ours, theirs = (
        [sample[:3] for sample in item.collect()[0].samples if sample.name != "h_created"]
        for item in (bulk, plain)
    )
    assert ours == theirs
