"""Run experiments of experiments.yaml through `lightning compare`, and write results/NAME.csv.

    python benchmarks/run.py mnist --data DIR

DIR holds a folder for each data set (mnist/, cifar10/, cifar100/); without it the data is downloaded.
"""

import argparse
from pathlib import Path

import records
import yaml

from ssl_mismatch import compare

if __name__ == "__main__":
    experiments = yaml.safe_load(Path(__file__).with_name("experiments.yaml").read_text())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=experiments)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    options = parser.parse_args()
    for name in options.names:
        for part in experiments[name]:
            dataset = part["configs"][0].partition("_")[0]
            root = [f"--data.root={options.data / dataset}"] if options.data and dataset != "digits" else []
            flags = [*part.get("flags", "").split(), *root, *records.BARE]
            runs = compare(part["configs"], part["methods"], part["seeds"], options.work / name, flags=flags)
        records.write_runs(options.work / name, runs)
