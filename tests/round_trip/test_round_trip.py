"""Each test takes a fixed list of seeds. docs/contributing.md says how to replay one, and how to try many more."""

import logging

import pytest

from tests.round_trip.cases import draw_case
from tests.round_trip.census import DERIVED, Tally, list_covered, list_drawn, list_wanted
from tests.round_trip.running import FIT, NEW_ROWS, PASSED, REFUSED, WAYS_OUT, lazy_cluster, run_case

SEEDS = range(320)
_N_SEEDS_IN_A_TEST = 40
_COVERED = set()  # what the cases that have run in this process have covered


@pytest.fixture(scope="module")
def open_cluster():
    with lazy_cluster() as opener:
        yield opener


@pytest.fixture(autouse=True)
def quiet_cluster(caplog):
    """Its log would bury a failure."""
    caplog.set_level(logging.ERROR, "distributed.scheduler")


@pytest.mark.parametrize("first", SEEDS[::_N_SEEDS_IN_A_TEST])
def test_every_way_out_gives_the_fitted_model(first, open_cluster):
    tally, failures = Tally(), ""
    for seed in range(first, first + _N_SEEDS_IN_A_TEST):
        outcome = run_case(draw_case(seed), open_cluster)
        tally.add(outcome)
        _COVERED.update(list_covered(outcome))
        failures += outcome.describe_failures()
    if failures:
        pytest.fail(failures, pytrace=False)

    # A product that refused everything would have no failures either.
    for name in ("options", FIT, NEW_ROWS):
        assert tally.find_refused_fraction(name) <= 0.15, tally.describe()
    assert tally.find_refused_fraction(*WAYS_OUT) <= 0.15, tally.describe()
    for name in WAYS_OUT:  # XGBoost's format cannot hold two in five models with categories, and a test has about ten
        assert tally.counts[name, REFUSED] <= 2 * tally.counts[name, PASSED] + 4, tally.describe()


def test_every_option_estimator_and_way_out_is_drawn_in_a_case_that_fits(open_cluster):
    """The other tests may run in other processes, so this one repeats just the cases that add something."""
    missing = list_wanted() - _COVERED
    for case in map(draw_case, SEEDS):
        ways = [name for name in WAYS_OUT if name in missing]
        if ways or missing & {*list_drawn(case), *DERIVED.values()}:
            missing -= list_covered(run_case(case, open_cluster, ways))
    assert not missing, f"No case that fitted had {', '.join(sorted(missing))}. Draw it more often."
