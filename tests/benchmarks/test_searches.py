from benchmarks.gpu_counts.searches import SEARCHED_FIT, count_float64_per_cut


def test_a_cut_takes_at_most_five_float64_operations():
    assert 0 < count_float64_per_cut(SEARCHED_FIT._replace(n_rows=5000, n_features=6)) <= 5
