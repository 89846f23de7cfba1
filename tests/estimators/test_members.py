"""What an ensemble hands on to its members."""

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuboost
from gpuboost import BaggingClassifier, DecisionTreeClassifier, GradientBoostingClassifier, StackingClassifier
from tests.models import assert_same_bits, signal_table

pd = pytest.importorskip("pandas")
X, Y = signal_table(240, 3)
CODES = np.digitize(Y, [-0.5, 1])
ENSEMBLES = {
    "bagging": lambda member: BaggingClassifier(member, 3, random_state=0),
    "stacking": lambda member: StackingClassifier([("member", member)], cv=2),
    "blending": lambda member: StackingClassifier([("member", member)], holdout=0.4),
    "final": lambda member: StackingClassifier([("tree", DecisionTreeClassifier(max_depth=2))], member, cv=2),
}


@pytest.mark.parametrize("kind", [GradientBoostingClassifier, gpuboost.RandomForestClassifier])
def test_class_weight_may_name_a_class_that_a_fold_lacks(kind):
    fits = [kind(n_estimators=3, class_weight=each).fit(X, Y > 0) for each in ({0: 1, 1: 4, 2: 9}, {1: 4})]
    assert_same_bits(*(model.predict_proba(X) for model in fits))
    with pytest.raises(ValueError, match="class_weight names 2, which is not a class of y"):
        kind(n_estimators=3, class_weight={1: 4, 2: 9}).fit(X, Y > 0)


@pytest.mark.parametrize("ensemble", ENSEMBLES)
@pytest.mark.parametrize("labels", [np.array(["a", "b", "c"]), np.array([1, 2, 3])])
@pytest.mark.parametrize(
    "make_member",
    [
        lambda weights: GradientBoostingClassifier(n_estimators=3, class_weight=weights),
        lambda weights: make_pipeline(StandardScaler(), LogisticRegression(class_weight=weights)),
    ],
)
def test_a_members_class_weight_is_by_label(ensemble, labels, make_member):
    given = {labels[1].item(): 9}
    model = ENSEMBLES[ensemble](make_member(given)).fit(X, labels[CODES])
    expected, plain = (ENSEMBLES[ensemble](make_member(each)).fit(X, CODES).predict_proba(X) for each in ({1: 9}, None))
    assert_same_bits(model.predict_proba(X), expected)
    assert np.abs(expected - plain).max() > 0.01 and given in model.get_params().values()


class Listener(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, hint=None):
        assert np.array_equal(hint, np.asarray(X)[:, 0])
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X, answer=0):
        return np.eye(3)[np.full(len(X), answer)]

    def predict(self, X, answer=0):
        return np.full(len(X), answer)


@pytest.mark.parametrize("ensemble", ["bagging", "stacking", "blending"])
@pytest.mark.parametrize("table", [X, pd.DataFrame(X, columns=list("abc"))])
def test_routed_parameters_reach_the_members_with_their_rows(ensemble, table):
    with pytest.raises((TypeError, ValueError), match="enable_metadata_routing"):
        ENSEMBLES[ensemble](Listener()).fit(table, CODES, hint=X[:, 0])
    with sklearn.config_context(enable_metadata_routing=True):
        model = ENSEMBLES[ensemble](Listener().set_fit_request(hint=True))
        assert model.fit(table, CODES, np.arange(240) % 4 > 0, hint=X[:, 0]).predict(table).shape == (240,)


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_routed_parameters_reach_the_members_predictions(voting):
    with sklearn.config_context(enable_metadata_routing=True):
        member = Listener().set_fit_request(hint=True).set_predict_proba_request(answer=True)
        model = BaggingClassifier(member.set_predict_request(answer=True), 2, voting=voting).fit(X, CODES, hint=X[:, 0])
        assert set(model.predict(X, answer=2)) == {2} and set(model.predict(X)) == {0}
        assert model.predict_log_proba(X, answer=1)[:, 1].max() == 0


def test_bagged_boosters_get_their_margins():
    margins = np.linspace(0, 9, 240)
    with sklearn.config_context(enable_metadata_routing=True):
        member = gpuboost.GradientBoostingRegressor(n_estimators=30).set_predict_request(base_margin=True)
        model = gpuboost.BaggingRegressor(member.set_fit_request(sample_weight=True), 2)
        model.fit(pd.DataFrame(X), Y + margins, base_margin=margins)
        assert np.std(model.predict(pd.DataFrame(X), base_margin=margins) - margins - Y) < 0.5


@pytest.mark.parametrize("kind", [gpuboost.RandomForestClassifier, gpuboost.AdaBoostClassifier, BaggingClassifier])
def test_each_member_reports_its_own_seed(kind):
    first, again = (kind(n_estimators=5, random_state=3).fit(X, CODES).estimators_ for _ in range(2))
    seeds = [member.random_state for member in first]
    assert len(set(seeds)) == 5 and seeds == [member.random_state for member in again]
    assert first[-1].random_state == seeds[-1] and sklearn.clone(first[0]).fit(X, CODES)


def test_scores_are_refused_if_a_member_lacks_a_class():
    model = BaggingClassifier(GradientBoostingClassifier(n_estimators=2), 10, random_state=0)
    with pytest.raises(ValueError, match="no row of some class"):
        model.fit(X[:40], np.append(0, np.arange(39) % 3 + 1)).decision_function(X)


def test_adaboost_gives_probabilities_whatever_the_layout_of_scikit_learns_scores():
    table, labels = (np.arange(150) % 5 * 0.7)[:, None], np.arange(150) % 5 % 4
    ours, theirs = (
        kind(GaussianNB(), n_estimators=5).fit(table, labels)
        for kind in (gpuboost.AdaBoostClassifier, AdaBoostClassifier)
    )
    np.testing.assert_allclose(ours.predict_proba(table), theirs.predict_proba(table))
