"""What a repeat is worth in each study, against the best of its baselines, as rows of a table.

python benchmarks/repeats.py STUDY [STUDY ...]

Studies of one workload are taken together. They must share their seed, searches and target.
"""

import argparse
import statistics
from collections import defaultdict

import echo_bench
from echo_bench.echoing.arm import Arm
from echo_bench.report.statistics import gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+")
    costs: dict[str, list[tuple[Arm, list[float]]]] = defaultdict(list)
    for folder in parser.parse_args().studies:
        summary = echo_bench.load(folder).summary
        for cell in summary["cells"]:
            fresh = [winner["fresh_examples"] for winner in cell["winners"]]
            costs[summary["workload"]].append((Arm.parse(cell["arm"]), fresh))
    for workload, cells in costs.items():
        baseline = min((fresh for arm, fresh in cells if arm.is_baseline), key=statistics.fmean)
        row = [workload, f"{statistics.fmean(baseline):,.0f}"]
        for arm, fresh in (cell for cell in cells if not cell[0].is_baseline):
            ratio, interval = gain(baseline, fresh)
            if not ratio or not interval:
                parser.error("An interval needs two searches.")
            gains = [ratio, *interval]
            worths = [(each - 1) / (float(arm.pace.factor) - 1) for each in gains]
            row += ["{:.2f} ({:.2f} to {:.2f})".format(*each) for each in (gains, worths)]
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
