import pytest

from benchmarks.report import markdown
from benchmarks.results import Entry, Results


@pytest.fixture
def results():
    entries = [
        Entry("tall", "gpuboost", "cpu", samples={"fit_seconds": [1.0, 9.0, 2.0], "loss": [0.5]}),
        Entry("tall", "xgboost", "cpu", samples={"fit_seconds": [6.0], "loss": [0.501]}),
        Entry("tall", "lightgbm", "cpu", samples={"fit_seconds": [0.1]}, error="SIGSEGV"),
    ]
    return Results("cpu", False, {"CPU": "Abacus"}, {"xgboost": "3.0"}, {"tall": "Many rows"}, entries)


def test_the_table_has_medians_ratios_failures_and_verdicts(results):
    lines = [" ".join(line.split()) for line in markdown(results).splitlines()]
    assert "| gpuboost | 2.000 | 0.50000 |" in lines
    assert "| xgboost | 6.000 (3.00) | 0.50100 (1.0020) |" in lines
    assert "| lightgbm | failed | failed |" in lines
    assert "- tall, lightgbm: `SIGSEGV`" in lines
    assert any(
        line.startswith("| tall | fit time: xgboost / gpuboost | at least 2.50 | 3.00 | -0.20%") for line in lines
    )


def test_results_survive_json(results, tmp_path):
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results


def test_the_chart_has_a_bar_for_each_library(results):
    pytest.importorskip("matplotlib")
    from benchmarks.chart import draw

    (axes,) = draw(results).axes
    assert [bar.get_width() for bar in axes.patches] == [2, 6, 0]
    assert [text.get_text() for text in axes.texts] == ["2.00", "6.00", "no result"]
