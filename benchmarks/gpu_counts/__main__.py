"""The command line."""

import argparse

from benchmarks import gpu_counts
from benchmarks.gpu_counts.cases import CASES
from benchmarks.gpu_counts.fits import count_case
from benchmarks.gpu_counts.report import format_counts, format_targets
from benchmarks.gpu_counts.targets import list_targets


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu_counts",
        description=gpu_counts.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="count only these")
    counted = {}
    for name in parser.parse_args().cases:
        case = CASES[name]
        print(f"{name}: one {'tree' if case.is_forest else 'round'} on an emulated H100, {case.describe()}\n")
        counted[name] = count_case(case)
        print(format_counts(counted[name]), end="\n\n", flush=True)
    print(format_targets(list_targets(counted)))


if __name__ == "__main__":
    main()
