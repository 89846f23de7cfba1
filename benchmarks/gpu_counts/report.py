"""The counts as text."""

from collections.abc import Iterable

from benchmarks.gpu_counts.fits import Counts
from benchmarks.gpu_counts.targets import Target

_FIELDS = ("runs", "warp_bytes", "sector_bytes", "global_atomics", "shared_atomics")


def format_counts(counts: Counts) -> str:
    rows = {name: [kernel[field] for field in _FIELDS] for name, kernel in counts.kernels.items()}
    rows["total"] = [counts.total(field) for field in _FIELDS]
    lines = [f"{'kernel':<32}" + "".join(f"{field.replace('_', ' '):>16}" for field in _FIELDS)]
    lines += [f"{name:<32}" + "".join(f"{count:>16,}" for count in row) for name, row in rows.items()]
    summary = {name.replace("_", " "): f"{count:,}" for name, count in counts.calls.items()}
    summary["passes a shared atomic"] = f"{counts.passes_per_atomic:.3f}"
    summary["leaves' sector / warp bytes"] = f"{counts.leaf_sector_ratio:.2f}"
    if counts.minimum_bytes:
        summary["minimum bytes"] = f"{counts.minimum_bytes:,}"
        summary["warp bytes / minimum"] = f"{counts.total('warp_bytes') / counts.minimum_bytes:.2f}"
        summary["sector bytes / minimum"] = f"{counts.total('sector_bytes') / counts.minimum_bytes:.2f}"
    return "\n".join([*lines, "", *(f"{name:<32}{value:>16}" for name, value in summary.items())])


def format_targets(targets: Iterable[Target]) -> str:
    """A Markdown table."""
    lines = ["| Count | Value | Target | Result |", "|---|--:|--:|---|"]
    for target in targets:
        value = f"{target.value:.2f}" if isinstance(target.value, float) else f"{target.value:,}"
        result = "met" if target.is_met else "**missed**"
        lines.append(f"| {target.name} | {value} | {target.relation} {target.bound:,} | {result} |")
    return "\n".join(lines)
