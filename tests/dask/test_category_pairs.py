import numpy as np
import pytest

import gpuboost
from tests.dask.clusters import for_dask
from tests.ids import make_ids
from tests.models import assert_same_bits, assert_same_model

dd = pytest.importorskip("dask.dataframe")
da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("options", [{"validation_split": "last"}, {"early_stopping_rounds": 2}])
def test_workers_choose_the_pairs_of_one_process(client, options):
    (X, y), new = make_ids(3000), make_ids(200, seed=1)[0]
    weights = np.arange(3000) % 5 / 2
    local = gpuboost.GradientBoostingRegressor(learning_rate=0.6, max_depth=2, device="cpu", **options)
    local.fit(X, y, weights)
    model = for_dask(local).fit(dd.from_pandas(X, chunksize=700), da.from_array(y, 700), da.from_array(weights, 700))
    assert model.chosen_params_ == local.chosen_params_ and local.chosen_params_["category_pairs"] == [("user", "item")]
    assert_same_model(model.to_local(), local)
    assert_same_bits(np.asarray(model.predict(dd.from_pandas(new, chunksize=70)).compute()), local.predict(new))
