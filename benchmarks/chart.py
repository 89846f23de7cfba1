"""Results as a chart. ``python -m benchmarks.chart results.json`` redraws it beside that file."""

import math
import sys
import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.libraries import OURS
from benchmarks.report import label
from benchmarks.results import STARTUP, Results

_PANELS_ACROSS = 3
_OUR_COLOUR = "#d9531e"
_PEER_COLOUR = "#8d99a6"
_FIT = ("fit_seconds", "seconds to fit")
_OTHER_MEASURES = {
    "predict": ("predict_seconds", "seconds to predict"),
    "gpu-predict": ("gpu_rows_seconds", "seconds to predict rows on the GPU"),
    "gpu-shap": ("shap_seconds", "seconds for SHAP values"),
    STARTUP: ("later_process_seconds", "seconds, compiled code already cached"),
}


def draw(results: Results) -> Figure:
    """Draw a panel for each workload, with a bar for each library."""
    workloads = list(results.descriptions)
    across = min(_PANELS_ACROSS, len(workloads))
    down = math.ceil(len(workloads) / across)
    most_bars = max(len(results.select(workload)) for workload in workloads)
    figure = Figure(figsize=(max(5.2 * across, 7), 0.5 + down * (1.3 + 0.28 * most_bars)), layout="constrained")
    for position, workload in enumerate(workloads, start=1):
        _draw_panel(figure.add_subplot(down, across, position), results, workload)
    hardware = "; ".join(results.environment[name] for name in ("GPU", "CPU") if name in results.environment)
    figure.suptitle(f"Median time; shorter is better{' (quick run)' if results.quick else ''}\n{hardware}", fontsize=11)
    return figure


def _draw_panel(axes: Axes, results: Results, workload: str) -> None:
    measure, axis_label = _OTHER_MEASURES.get(workload, _FIT)
    entries = results.select(workload)
    medians = [entry.median(measure) for entry in entries]
    bars = axes.barh(
        [label(entry) for entry in entries],
        [median or 0 for median in medians],
        color=[_OUR_COLOUR if entry.library == OURS else _PEER_COLOUR for entry in entries],
    )
    axes.bar_label(bars, ["no result" if median is None else f"{median:#.3g}" for median in medians], padding=3)
    axes.set_title(textwrap.fill(f"{workload}: {results.descriptions[workload]}", 52), loc="left", fontsize=9)
    axes.set_xlabel(axis_label)
    axes.margins(x=0.18)
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def redraw(results_path: Path) -> None:
    draw(Results.load(results_path)).savefig(results_path.with_suffix(".png"), dpi=120)


if __name__ == "__main__":
    redraw(Path(sys.argv[1]))
