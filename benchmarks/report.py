"""Results as Markdown."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.libraries import OURS
from benchmarks.results import Entry, Results
from benchmarks.targets import LOSS_TOLERANCE, judge


class Column(NamedTuple):
    heading: str
    measure: str
    unit: float
    format: str


COLUMNS = [
    Column("Fit (s)", "fit_seconds", 1, ".3f"),
    Column("Ingest (s)", "ingest_seconds", 1, ".3f"),
    Column("Rounds (s)", "rounds_seconds", 1, ".3f"),
    Column("Test loss", "loss", 1, "#.5g"),
    Column("Predict (s)", "predict_seconds", 1, ".3f"),
    Column("Predict GPU rows (s)", "gpu_rows_seconds", 1, ".4f"),
    Column("SHAP (s)", "shap_seconds", 1, ".3f"),
    Column("Interactions (s)", "interaction_seconds", 1, ".3f"),
    Column("One row (µs)", "one_row_seconds", 1e-6, ".1f"),
    Column("Host memory (MiB)", "host_bytes", 2**20, ".1f"),
    Column("Device memory (MiB)", "device_bytes", 2**20, ".0f"),
    Column("First process (s)", "first_process_seconds", 1, ".2f"),
    Column("Later process (s)", "later_process_seconds", 1, ".2f"),
]


def markdown(results: Results) -> str:
    facts = [f"- {name}: {value}" for name, value in results.environment.items()]
    if results.versions:
        facts.append("- Libraries: " + ", ".join(f"{name} {version}" for name, version in results.versions.items()))
    sections = ["# Benchmark", "\n".join(facts), f"Figures are medians. In brackets: the peer's figure over {OURS}'s."]
    if results.emulated:
        sections.append("The GPU may have been emulated, so these times mean nothing.")
    if results.quick:
        sections.append("This was a quick run on few rows, so no target is judged.")
    for workload, description in results.descriptions.items():
        sections += [f"## {workload}", f"{description}.", _workload_table(results, workload)]
    if failures := [f"- {e.workload}, {label(e)}: `{e.error}`" for e in results.entries if e.error is not None]:
        sections += ["## Failures", "\n".join(failures)]
    if results.not_run:
        sections += ["## Not run", "\n".join(f"- {what}" for what in results.not_run)]
    if verdicts := judge(results):
        rows = [
            [*verdict[:4], "" if verdict.loss_change is None else f"{verdict.loss_change:+.2%}", verdict.outcome]
            for verdict in verdicts
        ]
        headings = ["Workload", "Measure", "Required", "Measured", "Loss against the peer's", "Outcome"]
        condition = f"A time counts only if {OURS}'s test loss is at most {LOSS_TOLERANCE:.1%} above that peer's."
        sections += ["## Targets", condition, _table(headings, ["---", "---", "--:", "--:", "--:", "---"], rows)]
    return "\n\n".join(sections) + "\n"


def label(entry: Entry) -> str:
    if entry.device == "cpu":
        return entry.library if entry.threads is None else f"{entry.library} (threads={entry.threads})"
    return f"{entry.library} (GPU, CuPy input)" if entry.input == "cupy" else f"{entry.library} (GPU)"


def _workload_table(results: Results, workload: str) -> str:
    entries = results.select(workload)
    columns = [column for column in COLUMNS if any(column.measure in entry.samples for entry in entries)] or COLUMNS[:1]
    rows = [
        [label(entry), *(_cell(column, entry, results.find(workload, OURS, entry.input)) for column in columns)]
        for entry in entries
    ]
    return _table(["Library", *(column.heading for column in columns)], ["---"] + ["--:"] * len(columns), rows)


def _cell(column: Column, entry: Entry, ours: Entry | None) -> str:
    value = entry.median(column.measure)
    if value is None:
        return "" if entry.error is None else "failed"
    text = format(value / column.unit, column.format)
    if ours is None or ours is entry or not (our_value := ours.median(column.measure)):
        return text
    # Losses differ by fractions of a percent.
    return f"{text} ({value / our_value:.{4 if column.measure == 'loss' else 2}f})"


def _table(headings: Sequence[str], alignments: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Pad the cells, since the table is also read in a terminal."""
    lines = [headings, alignments, *rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    padders = [str.rjust if alignment.endswith(":") else str.ljust for alignment in alignments]
    return "\n".join(
        "| " + " | ".join(pad(cell, width) for pad, cell, width in zip(padders, line, widths, strict=True)) + " |"
        for line in lines
    )
