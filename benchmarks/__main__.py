"""``python -m benchmarks``: see docs/benchmark.md."""

import sys
import tempfile
from pathlib import Path

from benchmarks import environment
from benchmarks.libraries import OURS
from benchmarks.memory import exit_unless_host_is_measurable
from benchmarks.options import parse
from benchmarks.report import markdown
from benchmarks.results import Results
from benchmarks.runner import Runner
from gpuboost.backends.hardware import devices


def main(command_line: list[str]) -> int:
    hardware = devices()
    options = parse(command_line, hardware)
    exit_unless_host_is_measurable()
    facts = environment.describe(hardware[0], options.gpu, options.threads, options.repeats)
    results = Results(options.device, options.quick, facts, emulated=environment.is_emulated())
    options.out.mkdir(parents=True, exist_ok=True)
    results_path = options.out / "benchmark.json"
    results_path.with_suffix(".png").unlink(missing_ok=True)  # It would pass for this run's.

    def save() -> None:
        results.save(results_path)
        results_path.with_suffix(".md").write_text(markdown(results), encoding="utf-8")

    with tempfile.TemporaryDirectory() as scratch:
        arguments = options.libraries, options.repeats, options.threads, Path(scratch), save, options.seconds
        Runner(results, *arguments).run(options.workloads, options.startup)

    print(markdown(results))
    if options.chart:
        from benchmarks.chart import redraw

        redraw(results_path)
    print(f"Results are in {options.out}", file=sys.stderr)
    return int(any(entry.library == OURS and entry.error is not None for entry in results.entries))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
