"""What is chosen from the unit of y is the same as in one process."""

import numpy as np
import pytest

from tests.dask.clusters import for_dask
from tests.models import assert_same_model
from tests.objectives.test_units import FEW, PAIR, X, clipped, regressor

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("objective", ["squared_error", "huber", "tweedie", clipped])
@pytest.mark.parametrize("n_partition_rows", [70, 200])  # with 200, the other workers have no rows
def test_slopes_factors_and_starts_are_those_of_one_process(client, objective, n_partition_rows):
    arrays = X[FEW], np.exp(PAIR[FEW] / 2) * [1, 1e4], np.arange(200) % 4
    local = regressor(objective=objective, n_estimators=3, early_stopping_rounds=3, max_depth=2)
    model = for_dask(local).fit(*(da.from_array(each, n_partition_rows) for each in arrays))
    assert_same_model(model, local.fit(*arrays))
    assert model.evals_result_ == local.evals_result_
