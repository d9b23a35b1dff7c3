import numpy as np
import pytest

import ndserve
from ndserve import Network, layers


def test_an_empty_shape_is_refused_and_an_empty_mask_shape_takes_no_mask():
    with pytest.raises(ndserve.ModelError, match="has an empty shape"):
        ndserve.load(Network.stack([layers.ReshapeBatch(())], (3, 7)))
    stack = [layers.ReshapeBatch((-1, 3, 7), mask_shape=()), layers.Mask()]
    model = ndserve.load(Network.stack(stack, (3, 7)))
    assert model.predict(np.ones((2, 3, 7)))["output"].shape == (2, 3, 7)
    with pytest.raises(ndserve.InputError):
        model.predict({"input": np.ones((2, 3, 7)), "input_mask": np.ones((2, 7))})
