"""Write the GPU's figures into the manual and the README, from the results in `benchmarks/hardware`: `make docs`.

`python -m tools.gpu_docs RESULT...` first adds those results to that folder.
"""

import argparse
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import hardware
from benchmarks.environment import hash_kernels
from benchmarks.gpu_check import SANITIZER_TOOLS
from benchmarks.libraries import OURS
from benchmarks.results import Entry, Results
from benchmarks.workloads import GPU_FITS

_ROOT = Path(__file__).parents[1]
PAGES = (_ROOT / "README.md", _ROOT / "docs" / "performance.md")
BLOCK = re.compile(r"(<!-- `make docs` writes the GPU's (\w+) from benchmarks/hardware -->\n)(.*?)(<!-- end -->)", re.S)

_NAMES = {"xgboost": "XGBoost", "falcata": "Falcata", "nvforest": "nvForest"}
_INPUTS = {"cupy": "CuPy", "host": "Host"}
_USES = {
    ("gpu-predict", "gpu_rows_seconds"): "Predicting rows that are on the GPU",
    ("gpu-predict", "predict_seconds"): "Predicting rows from the host",
    ("gpu-shap", "shap_seconds"): "SHAP values",
    ("gpu-shap", "interaction_seconds"): "SHAP interactions",
}
_MOST_LISTED = 10
_N_KERNELS_SHOWN = 6

Runs = dict[str, Results]


class Pair(NamedTuple):
    """One measure of gpuboost and of a peer, from one run."""

    ours: Entry
    theirs: Entry
    measure: str

    @property
    def peer(self) -> str:
        return _NAMES.get(self.theirs.library, self.theirs.library)

    @property
    def ratio(self) -> float:
        return _median(self.theirs, self.measure) / _median(self.ours, self.measure)

    @property
    def n_processes(self) -> int:
        return min(len(entry.samples[self.measure]) for entry in (self.ours, self.theirs))

    def show_seconds(self) -> list[str]:
        return [f"{_median(entry, self.measure):.4f}" for entry in (self.ours, self.theirs)]


def _median(entry: Entry, measure: str) -> float:
    value = entry.median(measure)
    assert value is not None
    return value


def _pair_up(runs: Runs, workload: str, measure: str, input: str = "host") -> list[Pair]:
    """Take each peer from the newest run that measured both it and gpuboost."""
    pairs: dict[str, Pair] = {}
    for run in runs.values():
        entries = [each for each in run.select(workload) if each.input == input and each.median(measure) is not None]
        if entries and entries[0].library == OURS:
            for entry in entries:
                if entry.library != OURS:
                    pairs.setdefault(entry.library, Pair(entries[0], entry, measure))
    return sorted(pairs.values(), key=lambda pair: pair.ratio)


def _table(headings: str, n_text_columns: int, rows: Iterable[Sequence[object]]) -> str:
    """Return nothing for a table with no rows."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    rule = "|" + "---|" * n_text_columns + "--:|" * (headings.count("|") + 1 - n_text_columns)
    return "\n".join([f"| {headings} |", rule, *lines]) if lines else ""


def _list(title: str, items: Sequence[str]) -> str:
    more = [f"- {len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED else []
    lines = [f"- `{' '.join(item.replace('`', '').split())}`" for item in items[:_MOST_LISTED]]
    return "\n".join([f"{title}:", "", *lines, *more]) if items else ""


def _name_gpu(environment: dict[str, str]) -> str:
    return environment["GPU"].partition(",")[0]


def _describe_run(file_name: str, environment: dict[str, str]) -> str:
    machine = f"{environment['GPU']}, CuPy {environment['CuPy']}; {environment['CPU']}"
    return f"`benchmarks/hardware/{file_name}`, of {environment['Date']}: {machine}.{_note_changes([environment])}"


def _note_changes(environments: Iterable[dict[str, str]]) -> str:
    is_current = all(environment["Kernels"] == hash_kernels() for environment in environments)
    return "" if is_current else " **The kernels have changed since.**"


def _describe_tests(check: dict[str, Any]) -> str:
    def count(name: str) -> str:
        return f"{check[name]['passed']:,} of {check[name]['selected']:,}"

    sentences = ["The check passed." if check["passed"] else "**The check did not pass.**"]
    sentences.append(f"{count('tests')} GPU tests passed." if "tests" in check else "The GPU tests were not run.")
    for tool in SANITIZER_TOOLS:
        if tool not in check:
            sentences.append(f"compute-sanitizer's {tool} was not run.")
        else:
            verdict = "the run ended with an error" if check[tool]["exit_code"] else "it found no error"
            sentences.append(f"Under compute-sanitizer's {tool}, {count(tool)} passed in its time, and {verdict}.")
    return " ".join(sentences)


def _write_status(check: dict[str, Any]) -> list[str]:
    environment = check["environment"]
    where = f"The CUDA path was last checked on hardware on {environment['Date']}, on one {_name_gpu(environment)}."
    return [f"{where}{_note_changes([environment])} {_describe_tests(check)}"]


def _write_jobs(check: dict[str, Any]) -> list[str]:
    rows = []
    for job in check.get("jobs", {}).values():
        inputs = [job.get(input, {}) for input in ("host", "gpu")]
        bits = [each["same_bits"] for each in inputs if "same_bits" in each]
        shape = " x ".join(f"{length:,}" for length in job.get("shape", ()))
        seconds = [f"{each['seconds']:.4f}" if "seconds" in each else "" for each in inputs]
        verdict = "Not compared" if not bits else "Yes" if all(bits) else "**No**"
        rows.append([job["title"], shape, verdict, job.get("rounds", ""), *seconds])
    tall = check.get("kernels", {}).get("gpu-tall", {})
    slowest = tall.get("kernels", [])[:_N_KERNELS_SHOWN]
    return [
        _describe_run(hardware.CHECK_FILE, check["environment"]),
        _describe_tests(check),
        _table("Job | Table | The CPU's bits | Rounds or trees | From the host, s | From the GPU, s", 3, rows),
        _table(
            "The slowest kernels of `gpu-tall` | Milliseconds a tree, without graphs",
            1,
            ([f"`{kernel['name']}`", f"{1000 * kernel['seconds'] / tall['rounds']:.2f}"] for kernel in slowest),
        ),
        _list("Failed", check["failures"]),
        _list("Not run", check["not_run"]),
    ]


def _write_fit(pair: Pair) -> list[object]:
    def seconds(entry: Entry) -> str:
        whole, ingest = _median(entry, "fit_seconds"), entry.median("ingest_seconds")
        return f"{whole:.3f}" + ("" if ingest is None else f" ({ingest:.3f} + {_median(entry, 'rounds_seconds'):.3f})")

    loss = _median(pair.ours, "loss") / _median(pair.theirs, "loss") - 1
    sizes = [entry.median("device_bytes") for entry in (pair.ours, pair.theirs)]
    memory = "; ".join("not measured" if size is None else f"{size / 2**20:,.0f}" for size in sizes)
    subject = f"`{pair.ours.workload}`", _INPUTS[pair.ours.input], pair.peer
    figures = seconds(pair.ours), seconds(pair.theirs), f"{pair.ratio:.2f}", f"{loss:+.2%}"
    return [*subject, *figures, memory if any(sizes) else "", pair.n_processes]


def _write_threads(runs: Runs) -> str:
    for run in runs.values():
        if entries := [entry for entry in run.select("cpu-threads") if entry.median("fit_seconds") is not None]:
            threads = [entry.threads or int(run.environment["Threads"]) for entry in entries]
            rows = []
            for n_threads, entry in sorted(zip(threads, entries, strict=True), key=lambda each: each[0]):
                seconds, n_processes = _median(entry, "fit_seconds"), len(entry.samples["fit_seconds"])
                rows.append([_NAMES.get(entry.library, entry.library), n_threads, f"{seconds:.3f}", n_processes])
            return _table("`tall` on that machine's CPU | Threads | Fit, s | Processes", 1, rows)
    return ""


def _write_peers(runs: Runs) -> list[str]:
    files = [
        f"- {_describe_run(name, run.environment)} With "
        + ", ".join(f"{_NAMES.get(library, library)} {version}" for library, version in run.versions.items())
        + "."
        for name, run in runs.items()
    ]
    fits = [pair for name in GPU_FITS for input in _INPUTS for pair in _pair_up(runs, name, "fit_seconds", input)]
    uses = [
        [title, pair.peer, *pair.show_seconds(), f"{pair.ratio:.2f}", pair.n_processes]
        for (workload, measure), title in _USES.items()
        for pair in _pair_up(runs, workload, measure)
    ]
    failures = [f"{entry.describe()}: {entry.error}" for run in runs.values() for entry in run.entries if entry.error]
    return [
        "\n".join(files),
        _table(
            "Workload | Input | Peer | gpuboost, s (ingest + rounds) | The peer, s | Ratio | gpuboost's loss over the "
            "peer's | Device memory, MiB: gpuboost; the peer | Processes",
            3,
            map(_write_fit, fits),
        ),
        _table("Job | Peer | gpuboost, s | The peer, s | Ratio | Processes", 2, uses),
        _write_threads(runs),
        _list("Failed", failures),
        _list("Not run", [what for run in runs.values() for what in run.not_run]),
    ]


def _write_headline(runs: Runs) -> list[str]:
    def compare(pairs: Iterable[Pair]) -> str:
        ratios: dict[str, list[float]] = {}
        for pair in pairs:
            ratios.setdefault(pair.peer, []).append(pair.ratio)
        spans = {peer: dict.fromkeys(f"{each(found):.1f}" for each in (min, max)) for peer, found in ratios.items()}
        return "; ".join(f"{' to '.join(span)} times {peer}'s" for peer, span in spans.items())

    tall, *others = (
        _pair_up(runs, name, "fit_seconds", "cupy") or _pair_up(runs, name, "fit_seconds") for name in GPU_FITS
    )
    rows = []
    if tall:
        seconds = max(_median(pair.ours, "fit_seconds") for pair in tall)
        rows.append([f"10M x 28, 500 trees of depth 8, in {seconds:.2f} s", compare(tall)])
    if n_others := sum(map(bool, others)):
        rows.append([f"Other fits, on {n_others} workloads", compare(pair for pairs in others for pair in pairs)])
    rows += [[title, compare(pairs)] for key, title in _USES.items() if (pairs := _pair_up(runs, *key))]
    environments = [run.environment for run in runs.values()]
    gpus = " or ".join(dict.fromkeys(map(_name_gpu, environments)))
    return [
        _table(f"On one {gpus} | gpuboost's speed is", 2, rows),
        f"These are generated from the results in `benchmarks/hardware`.{_note_changes(environments)}",
    ]


def make_files(folder: Path = hardware.FOLDER) -> dict[Path, str]:
    """The text that each page should have. A block keeps its text while there is no result to write it from."""
    blocks: dict[str, list[str]] = {}
    if (check := hardware.read_check(folder)) is not None:
        blocks |= {"status": _write_status(check), "jobs": _write_jobs(check)}
    if runs := hardware.read_peer_runs(folder):
        blocks |= {"headline": _write_headline(runs), "peers": _write_peers(runs)}

    def fill(found: re.Match[str]) -> str:
        if found[2] not in blocks:
            return found[0]
        return "\n".join([found[1], *(f"{part}\n" for part in blocks[found[2]] if part), found[4]])

    return {path: BLOCK.sub(fill, path.read_text(encoding="utf-8")) for path in PAGES}


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.gpu_docs", description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, help="the JSON files that gpu_check and gpu_peers wrote")
    for path in parser.parse_args().results:
        if not path.is_file():
            parser.error(f"{path} is not a file.")
        print(f"Kept as {hardware.publish(path)}")
    for page, text in make_files().items():
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
