import math

import numpy as np
import pytest

from benchmarks.gpu_counts import __main__ as command
from benchmarks.gpu_counts import fits, plans, prediction, report, targets
from benchmarks.gpu_counts.cases import CASES, H100, Case
from gpuboost import GradientBoostingRegressor
from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import WARP
from tests.emulator import EmulatedDriver, emulated_gpu

SMALL_CARD = {"n_multiprocessors": 2, "shared_bytes_per_block": 65536, "memory_bytes": 2**30}


def tall(n_rows, max_bin, max_depth):
    case = CASES["tall"]
    return case._replace(n_rows=n_rows, max_bin=max_bin, parameters=case.parameters | {"max_depth": max_depth})


def test_bytes_moved_are_within_twice_the_minimum():
    """10M rows with both rows and bins divided by 64, which keeps the proportion of rows to histograms."""
    counts = fits.count_case(tall(10_000_000 // 64, 256 // 64, 8), SMALL_CARD)
    assert counts.minimum_bytes < counts.total("warp_bytes") <= 2 * counts.minimum_bytes
    assert counts.leaf_sector_ratio < 1.5
    assert [counts.calls[name] for name in ("graph_replays", "waits", "allocations", "direct_launches")] == [2, 0, 0, 0]


@pytest.fixture(scope="module")
def tree_of_eight_leaves():
    return fits.count_case(tall(5000, 256, 3), SMALL_CARD)


def test_the_shared_atomics_of_histograms_never_meet_on_a_bank(tree_of_eight_leaves):
    counts = tree_of_eight_leaves.kernels["histograms"]
    assert counts["shared_atomic_passes"] == counts["shared_atomic_instructions"] > 0


def test_shared_atomics_seldom_meet_on_a_bank_outside_the_leaf_sums(tree_of_eight_leaves):
    for name, counts in tree_of_eight_leaves.kernels.items():
        if name != "walk_to_leaves" and counts["shared_atomic_instructions"]:
            assert 1 <= counts["shared_atomic_passes"] / counts["shared_atomic_instructions"] < 1.1, name


def test_the_leaf_sums_meet_on_a_bank_only_as_rows_meet_in_a_leaf(tree_of_eight_leaves):
    """An atomic takes a pass for each of the warp's rows in its fullest leaf, however the sums lie on the banks.

    With m = 32 / 8 rows in the average leaf, the fullest has at least m, and by chance about m + sqrt(2 m ln 8).
    """
    counts, n_leaves = tree_of_eight_leaves.kernels["walk_to_leaves"], 8
    mean = WARP / n_leaves
    passes = counts["shared_atomic_passes"] / counts["shared_atomic_instructions"]
    assert mean <= passes < mean + math.sqrt(2 * mean * math.log(n_leaves))


def test_the_minimum_counts_smaller_siblings_and_split_nodes():
    rows, left_children = np.array([100, 70, 30, 60, 10, 35, 25]), np.array([1, 3, -1, 5, -1, -1, -1])
    assert fits.minimum_bytes(rows, left_children, 28) == (100 + 30 + 10) * 36 + (100 + 70 + 60) * 9
    assert fits.minimum_bytes(rows[:5], np.array([1, 3, -1, -1, -1]), 28) == (100 + 30) * 36 + (100 + 70) * 9
    assert fits.minimum_bytes(rows[:1], np.array([-1]), 28) == 100 * 36


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("tall", "walk_to_leaves"),
        ("wide", "sum_leaves"),
        ("leaf-wise", "descend"),
        ("default", "fill_sampled_roots"),
        ("multiclass", "compute_derivatives"),
        ("forest", "search_nodes_in_shared_memory"),
    ],
)
def test_each_case_runs_the_kernels_that_it_is_there_for(name, kernel):
    counts = fits.count_case(CASES[name]._replace(n_rows=12, max_bin=4), SMALL_CARD)
    assert counts.kernels[kernel]["warp_bytes"] > 0
    assert "bin_rows" not in counts.kernels and "fill_tiles" not in counts.kernels


def test_large_nodes_take_global_atomics_only_with_rooms_in_global_memory():
    forest = CASES["forest"]._replace(n_rows=2000, n_features=3)
    assert fits.count_large_node_atomics(forest) < 0.1
    with tuning.override(shared_room_bytes=0):
        assert fits.count_large_node_atomics(forest) == 3


@pytest.mark.parametrize("case", [Case(400_000, 2000, {"max_depth": 10}), Case(10**7, 28, {"max_leaves": 255})])
def test_nodes_lack_slots_only_with_a_small_pool(case):
    assert plans.count_nodes_without_slots(case) == 0
    with tuning.override(gpu_spare_fraction=0, pool_bytes=1 << 24):
        assert plans.count_nodes_without_slots(case) > 100


@pytest.mark.parametrize(("spare_fraction", "n_blocks"), [(1 / 3, 8), (0, 4)])
def test_the_planned_blocks_are_those_that_predict(monkeypatch, spare_fraction, n_blocks):
    X, y = Case(5000, 2, {}).make_table()
    model, grids = GradientBoostingRegressor(n_estimators=1, max_depth=1, device="cpu").fit(X, y), []
    monkeypatch.setattr(EmulatedDriver, "launch", lambda driver, kernel, grid, *rest: grids.append(grid))
    with emulated_gpu(**SMALL_CARD) as gpu, tuning.override(chunk_bytes=2000, gpu_spare_fraction=spare_fraction):
        model.predict(gpu.to_device(X))
        assert prediction.count_predicting_blocks(*X.shape, SMALL_CARD) == grids[1] == n_blocks


def test_a_miss_is_reported_as_a_miss():
    rows = [targets.Target("count", 5, relation, 5) for relation in ("Under", "At most", "At least")]
    assert report.format_targets([*rows, targets.Target("ratio", 0.25, "At least", 1.5)]).splitlines()[2:] == [
        "| count | 5 | Under 5 | **missed** |",
        "| count | 5 | At most 5 | met |",
        "| count | 5 | At least 5 | met |",
        "| ratio | 0.25 | At least 1.5 | **missed** |",
    ]


def test_the_command_prints_each_kernel_of_a_tree_and_then_the_targets(monkeypatch, capsys):
    monkeypatch.setitem(CASES, "tall", tall(300, 256, 3))
    monkeypatch.setitem(H100, "n_multiprocessors", 66)
    monkeypatch.setattr(targets, "_CUT_TABLE", Case(4, 500, {}))
    monkeypatch.setattr("sys.argv", ["gpu_counts", "--cases", "tall"])
    command.main()
    lines = capsys.readouterr().out.splitlines()
    rows = {words[0]: words[1:] for line in lines if (words := line.split())}
    assert (rows["histograms"][0], rows["partition"][0]) == ("3", "2")
    assert f"| Global atomics a tree, tall case | {rows['total'][3]} | Under 6,000,000 | met |" in lines
    assert lines[-2].endswith("| 2 | Under 5 | met |") and lines[-1].endswith("| 4,224 | At least 528 | met |")
    assert not any("forest" in line for line in lines)
