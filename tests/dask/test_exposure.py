"""An exposure gives the bits of one process, even if some partitions have none."""

import numpy as np
import pytest

from tests.dask.clusters import for_dask
from tests.estimators.test_exposure import WITH_ZEROS, Y, poisson, type_with_commas
from tests.models import assert_same_bits, assert_same_model

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

X = WITH_ZEROS.assign(years=WITH_ZEROS["years"].where(WITH_ZEROS.index >= 100, 0))


def spread(X, y):
    return dd.from_pandas(X, chunksize=100), da.from_array(y, 100)


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, Y[::-1]])], ids=["one output", "two outputs"])
def test_an_exposure_gives_the_bits_of_one_process(client, y):
    model, later = poisson(objective="tweedie", n_estimators=3), (X[200:].iloc[:, ::-1], y[200:])
    with pytest.warns(UserWarning, match="is 0 in some rows whose y is not 0") as caught:
        actual = for_dask(model).fit(*spread(X, y), eval_set=[spread(*later)])
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="is 0 in some rows whose y is not 0"):
        expected = model.fit(X, y, eval_set=[later])
    assert_same_model(actual, expected)
    assert actual.evals_result_ == expected.evals_result_
    assert_same_bits(actual.predict(spread(X, y)[0]).compute(), expected.predict(X))
    assert_same_bits(actual.shap_values(spread(X, y)[0]).compute(), expected.shap_values(X))


def test_all_partitions_settle_how_an_exposure_in_text_is_read(client):
    (clean, typed), model = type_with_commas("0,5"), poisson(n_estimators=3)
    actual = for_dask(model).fit(*spread(typed, Y), eval_set=[spread(typed[200:], Y[200:])])
    expected = model.fit(clean, Y, eval_set=[(clean[200:], Y[200:])])
    assert actual.evals_result_ == expected.evals_result_
    assert_same_bits(actual.predict(spread(typed, Y)[0]).compute(), expected.predict(clean))


@pytest.mark.parametrize(
    ("years", "message"), [(0, "is not above 0 in any row"), (np.r_[1:400, -1], "In partition 3: .* -1 at row 99")]
)
def test_an_invalid_exposure_is_refused(client, years, message):
    with pytest.raises(ValueError, match=message):
        for_dask(poisson()).fit(*spread(X.assign(years=years), Y * 0))
