"""Runs the round trips for long, or replays one: `python -m tests.round_trip --minutes 30`, or `--seed 12`."""

import argparse
import itertools
import sys
import time
from collections import defaultdict

from tests.round_trip.cases import draw_case
from tests.round_trip.census import Tally, list_wanted
from tests.round_trip.running import FAILED, lazy_cluster, run_case


def replay(seed, open_cluster):
    outcome = run_case(draw_case(seed), open_cluster)
    print(outcome.case.describe(), end="\n\n")
    for step in outcome.steps:
        print(f"{step.name}: {step.result}. {step.detail}")
    return bool(outcome.list_steps(FAILED))


def run_for(minutes, first_seed, open_cluster):
    tally, failed_seeds, end = Tally(), defaultdict(list), time.monotonic() + 60 * minutes
    for seed in itertools.count(first_seed):
        outcome = run_case(draw_case(seed), open_cluster)
        tally.add(outcome)
        for step in outcome.list_steps(FAILED):
            failed_seeds[step.name].append(seed)
        print(outcome.describe_failures(), end="", flush=True)
        if time.monotonic() >= end:
            break
    print(f"\nSeeds {first_seed} to {seed}\n{tally.describe()}")
    print("Never covered:", ", ".join(sorted(list_wanted() - tally.covered)) or "nothing")
    for name, seeds in failed_seeds.items():
        print(f"{name} failed for the seeds", *seeds)
    return bool(failed_seeds)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.round_trip", description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--minutes", type=float, help="try one seed after another for this long")
    mode.add_argument("--seed", type=int, help="print this case, and what each way out makes of it")
    parser.add_argument("--first-seed", type=int, default=0, help="where --minutes starts")
    arguments = parser.parse_args()
    with lazy_cluster() as open_cluster:
        if arguments.seed is not None:
            return replay(arguments.seed, open_cluster)
        return run_for(arguments.minutes, arguments.first_seed, open_cluster)


if __name__ == "__main__":
    sys.exit(int(main()))
