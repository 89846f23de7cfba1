"""The float32 screen of the split search, against scoring every cut, on histograms that are made to mislead it."""

import itertools
import shutil

import numpy as np
import pytest

from gpuboost.backends.cuda.runtime import launcher
from gpuboost.backends.protocol import Step
from gpuboost.formulas.boosting.gains import Sums, score_to_beat, split_score
from gpuboost.formulas.layouts.records import MISSING_LEFT, NONE
from gpuboost.formulas.layouts.workspace import Rules
from tests.backends.stepping import Task, stepping

N_BINS = 256
PLAIN = Rules(reg_lambda=0.0, reg_alpha=0.0, max_delta_step=0.0, min_hessian=1.0, min_rows=1.0)
# In steps, like the histograms.
RULES = {
    "plain": PLAIN,
    "lambda": PLAIN._replace(reg_lambda=1e6 / 3, min_hessian=2.5),
    "huge lambda": PLAIN._replace(reg_lambda=1e55),
    "alpha": PLAIN._replace(reg_alpha=2.0**40 + 0.3, reg_lambda=1e-60),
    "alpha just under a step": PLAIN._replace(reg_alpha=1 - 2.0**-53, reg_lambda=2.0**82),
    "limit": PLAIN._replace(max_delta_step=0.7, reg_lambda=3.0),
    "limit, alpha": PLAIN._replace(max_delta_step=1e4, reg_alpha=1000.5),
    "limit, huge lambda": PLAIN._replace(max_delta_step=1e-43, reg_lambda=1e55),
    "subnormal limit": PLAIN._replace(max_delta_step=3e-45),
    "limit under float32": PLAIN._replace(max_delta_step=1e-300),
    "limit over float32": PLAIN._replace(max_delta_step=1e300),
    "rows": PLAIN._replace(min_rows=3.0, reg_lambda=1.0),
}


def misleading_histograms():
    """[feature][gradient, hessian, rows][bin]. Large end bins make all cuts score alike, and the rest decide."""
    generator, histograms = np.random.default_rng(0), []
    sizes = itertools.product([0, 3, 20, 26, 40, 49], [0, 12, 27, 49], [1, 18, 23, 26, 60], [False, True])
    for gradient_bits, hessian_bits, gap_bits, is_mirrored in sizes:
        gradients = generator.integers(-1, 2, N_BINS) << max(gradient_bits - gap_bits - 7, 0)
        gradients += generator.integers(-1, 2, N_BINS)
        hessians = generator.integers(1, 2 + (1 << hessian_bits >> gap_bits + 7), N_BINS)
        gradients[[1, -1]] = np.array([1, generator.choice([-1, -0.3, 0.6])]) * 2.0**gradient_bits
        hessians[[1, -1]] = generator.uniform(1, 2, 2) * 2.0**hessian_bits
        is_filled = generator.random(N_BINS) < generator.choice([0.02, 0.2, 1])
        is_filled[[0, 1, -1]] = generator.random() < 0.5, True, True
        histogram = np.array([gradients, hessians, generator.integers(1, 4, N_BINS)]) * is_filled
        if is_mirrored:  # each cut ties exactly with its mirror image
            histogram[:, 129:] = histogram[:, 127:0:-1] * [[-1], [1], [1]]
            histogram[0, [0, 128]] = 0
        histograms.append(histogram)
    return np.array(histograms)


def score_every_cut(histogram, rules):
    """The best score with its bin and whether missing values go left, or None."""
    through = histogram.cumsum(axis=1).T.astype(np.float64)
    total, best = Sums(*through[-1]), None
    top = score_to_beat(total.gradient, total.hessian, rules)
    for last_bin in np.flatnonzero(histogram[1]):
        for goes_left in range(1 + (histogram[1, 0] > 0)):
            with np.errstate(divide="ignore", invalid="ignore"):
                score = split_score(Sums(*through[last_bin] - (0 if goes_left else through[0])), total, rules)
            if score > top:
                top, best = score, (score, last_bin, bool(goes_left))
    return best


def search(histograms, rules, n_shares=None):
    """The root's candidate from each share of features. By default each feature is a share."""
    n_features, _, n_bins = histograms.shape
    settings = {"n_candidates": n_shares or n_features}
    columns = np.ones((n_features, 8), int)
    task = Task(columns, [n_bins] * n_features, np.arange(8), rules=rules, max_depth=1, settings=settings)
    with stepping("cuda", task) as stepper:
        stepper.start_trees()
        trees = stepper.trees()
        trees["gradient_scale"] = trees["hessian_scale"] = 1
        stepper.write(stepper.work.trees, trees)
        stepper.write(stepper.scratch.pool, histograms[:, : stepper.work.sizes.n_channels].ravel())
        stepper.run(Step.SPLITS)
        return stepper.read(stepper.work.candidates, settings["n_candidates"])


def describe(split):
    return None if split["feature"] == NONE else (split["score"], split["bin"], split["missing_side"] == MISSING_LEFT)


def count_lost_winners(histograms, rules):
    expected = [score_every_cut(histogram, rules) for histogram in histograms]
    assert sum(best is not None for best in expected) > len(histograms) / 8
    return sum(describe(split) != best for split, best in zip(search(histograms, rules), expected, strict=True))


@pytest.mark.parametrize("name", RULES)
def test_no_winner_is_lost(gpu, name):
    assert count_lost_winners(misleading_histograms(), RULES[name]) == 0


@pytest.mark.parametrize("name", ["plain", "alpha", "limit"])
def test_with_a_margin_of_zero_winners_are_lost(emulator, monkeypatch, tmp_path, name):
    shutil.copytree(launcher.PTX_FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(launcher, "PTX_FOLDER", tmp_path)
    path = tmp_path / "search_numbers.ptx"
    for constants in ((1 - 2.0**-18, 1), (-(2.0**-100), 0)):
        old, new = (f"0f{np.float32(value).view(np.uint32):08X}" for value in constants)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    assert count_lost_winners(misleading_histograms(), RULES[name]) > 0


@pytest.mark.parametrize("name", ["plain", "huge lambda", "limit, huge lambda", "alpha"])
def test_a_feature_that_barely_beats_an_earlier_one_wins(gpu, name):
    generator, histograms = np.random.default_rng(0), np.zeros((200, 3, N_BINS), np.int64)
    histograms[:, :2, 1:3] = np.repeat(generator.integers(1 << 44, 1 << 45, (20, 2, 2)), 10, axis=0)
    histograms[:, :2, 1:3] += generator.integers(0, 1 << 21, (200, 2, 2))
    histograms[:, 0, 2] *= -1
    histograms[:, 2, 1:3] = 1
    histograms = histograms.reshape(20, 10, 3, N_BINS).swapaxes(0, 1).reshape(-1, 3, N_BINS)
    histograms = np.concatenate([histograms, histograms])  # whose second half only ties
    scores = np.array([score_every_cut(histogram, RULES[name])[0] for histogram in histograms]).reshape(-1, 20)
    found = search(histograms, RULES[name], n_shares=20)
    assert found["feature"].tolist() == (20 * scores.argmax(axis=0) + np.arange(20)).tolist()


def plateau(kind):
    generator = np.random.default_rng(0)
    histograms = np.ones((16, 3, N_BINS), np.int64)
    histograms[:, 0] = generator.integers(-30_000, 30_000, (16, N_BINS))
    histograms[:, 1] = 50_000
    if kind == "empty bins":
        histograms *= np.isin(np.arange(N_BINS), [3, 200, 255])
    elif kind == "no gradient":
        histograms[:, 0] = 0
    elif kind == "pure":
        histograms[:, 0] = 30_000
    return histograms


@pytest.mark.parametrize(
    ("kind", "rules"),
    [
        ("noise", PLAIN),
        ("noise", RULES["rows"]),
        ("noise", RULES["huge lambda"]),
        ("noise", PLAIN._replace(reg_alpha=1e9)),
        ("noise", PLAIN._replace(min_hessian=6.38e6)),
        ("empty bins", PLAIN),
        ("no gradient", PLAIN),
        ("pure", PLAIN._replace(reg_lambda=50_000.0)),
        ("pure", PLAIN._replace(reg_lambda=50_000.0, max_delta_step=0.1)),
    ],
)
def test_few_cuts_take_float64_even_on_a_plateau(emulator, kind, rules):
    histograms = plateau(kind)
    assert list(map(describe, search(histograms, rules))) == [score_every_cut(each, rules) for each in histograms]
    counts = [counts for name, counts in emulator.counters.kernels.items() if name.startswith("search")]
    assert 0 < sum(each.float64_operations for each in counts) < histograms[:, 0].size


def test_a_short_column_is_not_scanned_if_the_node_has_only_one_of_its_bins(emulator):
    """A scan reads the node's candidate. These columns have no gradient, so no scan goes further."""
    loads = []
    for filled_bins in ([5], [5, 31]):
        histograms = np.zeros((10, 3, 32), np.int64)
        histograms[:, 1:, filled_bins] = 9
        emulator.counters.reset()
        assert (search(histograms, PLAIN)["feature"] == NONE).all()
        loads.append(emulator.counters.kernels["search_numbers"].global_loads)
    assert loads[0] < loads[1]
