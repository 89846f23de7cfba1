"""The passes of the joint losses: how they are spread over a GPU, and that they keep the CPU's bits."""

import numpy as np
import pytest

from gpuboost.backends import tuning
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda.arguments import SPAN_ROWS
from gpuboost.backends.cuda.joint import CudaPasses
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, download
from gpuboost.formulas.boosting import cox
from gpuboost.formulas.boosting import queries as codes
from gpuboost.formulas.boosting.joint import CHUNK_ROWS
from gpuboost.limits import MAX_ROWS
from gpuboost.objectives.base import RANKING, SURVIVAL
from gpuboost.objectives.cox import Cox
from gpuboost.objectives.ranking import plan_queries
from tests.backends.stepping import backend_for
from tests.models import assert_same_bits
from tests.objectives.joint import label_rows

# With these, spans and windows start within queries, and some queries between the large ones stay in one block.
SIZES = [1, 45, 2, 19, 31, 7, 1100, 32, 600, 21]
SMALL_LIMITS = {"max_block_query_rows": 20, "launch_work": 1}


@pytest.fixture
def grids(monkeypatch):
    """The kernel and the number of blocks of each launch."""
    grids, bind_first = [], Launcher.bind_first

    def note_grid(launcher, name, first, n_blocks, *more):
        grids.append((name, n_blocks))
        return bind_first(launcher, name, first, n_blocks, *more)

    monkeypatch.setattr(Launcher, "bind_first", note_grid)
    return grids


def check_passes(joint, scores, keys=(0,)):
    """Each key's run finds the room as the one before left it."""
    expected = np.zeros((len(scores), 2), np.float32), np.zeros(len(scores))
    on_cpu = CpuBackend(1).bind_passes(joint, scores, *expected)
    with backend_for("cuda") as backend, Arena(backend._driver) as arena:
        results = [arena.zeros(part.size, part.dtype) for part in expected]
        on_gpu = CudaPasses(backend._launcher, arena, joint, arena.upload(scores), *results)
        for key in keys:
            on_cpu(key)
            on_gpu(key)
            assert any(part.any() for part in expected)
            for result, part in zip(results, expected, strict=True):
                assert_same_bits(download(backend._driver, result, part.shape), part)


def ranked_rows(sizes, n_scores):
    generator = np.random.default_rng(0)
    qid = generator.permutation(np.repeat(np.arange(len(sizes)), sizes))
    y = generator.choice([0, 0.3, 1, 2.7], len(qid), p=[0.85, 0.05, 0.05, 0.05]) * (qid != 4)
    scores = generator.choice(np.r_[0.0, -0.0, generator.normal(size=n_scores - 1)], len(qid))
    return label_rows(RANKING, y, generator.uniform(0.5, 2, len(qid)), qid), scores


@pytest.mark.parametrize("code", [codes.MEAN_PRECISION, codes.NDCG, codes.PAIRWISE])
@pytest.mark.parametrize("limits", [SMALL_LIMITS, {"max_block_query_rows": 700}])
def test_spread_queries_have_the_derivatives_of_the_cpu(gpu, grids, code, limits):
    labels, scores = ranked_rows(SIZES, 300)
    with tuning.override(**limits):
        check_passes(plan_queries(labels, codes.QUERY_DERIVATIVES, code, 30, 0.7), scores, keys=(1, 2))
    assert {name for name, _ in grids} == {"query_pass", "spread_large_queries", "walk_large_queries"}


@pytest.mark.parametrize("code", [codes.RECIPROCAL_RANK, codes.NDCG, codes.MEAN_PRECISION])
@pytest.mark.parametrize(("cutoff", "n_scores"), [(MAX_ROWS, 9), (10, 1), (25, 5000)])
def test_spread_queries_have_the_metrics_of_the_cpu(gpu, code, cutoff, n_scores):
    labels, scores = ranked_rows(SIZES, n_scores)
    with tuning.override(**SMALL_LIMITS):
        check_passes(plan_queries(labels, codes.QUERY_METRIC, code, cutoff), scores)


@pytest.mark.parametrize(("launch_work", "n_spans"), [(1 << 32, 40), (1 << 24, 8)])
def test_a_large_query_fills_many_blocks_in_launches_of_bounded_work(gpu, grids, launch_work, n_spans):
    labels, scores = ranked_rows([40 * SPAN_ROWS] + [100] * 300, 9)
    with tuning.override(launch_work=launch_work), backend_for("cuda") as backend, Arena(backend._driver) as arena:
        joint = plan_queries(labels, codes.QUERY_DERIVATIVES, codes.NDCG, 30)
        CudaPasses(backend._launcher, arena, joint, arena.upload(scores))
    assert {n_blocks for name, n_blocks in grids if name == "spread_large_queries"} == {n_spans}
    n_queries = [n_blocks for name, n_blocks in grids if name == "query_pass"]
    assert sum(n_queries) == 300
    assert max(n_queries) == min(300, n_spans * SPAN_ROWS // 100 + 1)


def plan_cox(n_rows):
    generator = np.random.default_rng(0)
    y = np.rec.fromarrays([generator.random(n_rows) < 0.7, generator.integers(1, n_rows, n_rows) * 1.0])
    joint = Cox(np.zeros(1)).plan_derivatives(label_rows(SURVIVAL, y), 1.0)
    return joint, 10 * generator.normal(size=n_rows)


@pytest.mark.parametrize("n_rows", [2 * CHUNK_ROWS + 3, 13, CHUNK_ROWS])
def test_cox_totals_keep_their_order(gpu, n_rows):
    check_passes(*plan_cox(n_rows), keys=(0, 0))


def test_cox_totals_are_read_by_whole_warps(emulator):
    """A thread that adds up global memory alone uses 8 bytes of each sector that it asks for."""
    joint, scores = plan_cox(2 * CHUNK_ROWS)
    joint.table.rows[:] = np.arange(len(scores))  # so that the scores too are read in runs
    emulator.counts_traffic = True
    with backend_for("cuda") as backend, Arena(backend._driver) as arena:
        risks = joint._replace(passes=[each for each in joint.passes if each.stage == cox.RISKS])
        CudaPasses(backend._launcher, arena, risks, arena.upload(scores))(0)
    counts = emulator.counters.kernels["cox_pass"]
    assert counts.sector_bytes < 1.2 * counts.warp_bytes
