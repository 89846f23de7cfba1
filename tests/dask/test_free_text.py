import numpy as np
import pytest

import gpuboost
from tests.dask.clusters import for_dask
from tests.models import assert_same_bits, assert_same_model
from tests.texts import make_reviews

dd = pytest.importorskip("dask.dataframe")
da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("kind", [gpuboost.GradientBoostingClassifier, gpuboost.GradientBoostingRanker])
@pytest.mark.parametrize("options", [{}, {"early_stopping_rounds": 2}])
def test_workers_learn_the_scores_of_one_process(client, kind, options):
    (X, y), new = make_reviews(600), make_reviews(200, seed=1)[0]
    y, weights = np.digitize(y, [-1, 1]), np.arange(600) % 4 / 2
    by_row = {"y": y, "sample_weight": weights}
    by_row |= {"qid": np.arange(600) % 40} if kind is gpuboost.GradientBoostingRanker else {}
    local = kind(n_estimators=4, device="cpu", **options).fit(X, **by_row)
    spread = {name: da.from_array(values, 130) for name, values in by_row.items()}
    model = for_dask(local).fit(dd.from_pandas(X, chunksize=130), **spread)
    assert model._fitted.schema.text_scorers == local._fitted.schema.text_scorers != {}
    assert_same_model(model.to_local(), local)
    assert_same_bits(np.asarray(model.predict(dd.from_pandas(new, chunksize=70)).compute()), local.predict(new))
