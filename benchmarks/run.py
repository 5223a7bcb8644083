"""Run experiments of experiments.yaml through the command, and write results/NAME.csv.

    python benchmarks/run.py mnist --data DIR --threads 1

DIR holds a folder for each data set (mnist/, cifar10/, cifar100/); without it the data is downloaded.
Finished runs are skipped and unfinished ones resumed. Start it twice to use two cores.
"""

import argparse
import json
import shlex
import statistics
import time
from contextlib import suppress
from pathlib import Path

import records
import torch
import yaml
from filelock import FileLock, Timeout

from ssl_mismatch.cli import main as lightning
from ssl_mismatch.training.metrics_file import read_metrics

HERE = Path(__file__).parent
BARE = ("--trainer.logger=false", "--floor=false")
CURVES = ("val/", "similarity_ratio/", "pool/")


def train(flags, folder):
    checkpoint = folder / "checkpoints" / "last.ckpt"
    resume = ["--ckpt_path", str(checkpoint)] if checkpoint.exists() else []
    start = time.perf_counter()
    lightning(["fit", *flags, "--trainer.default_root_dir", str(folder), *resume, *BARE])
    machine = {
        "wall_seconds": None if resume else round(time.perf_counter() - start, 1),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "precision": json.loads((folder / "run.json").read_text())["starts"][-1]["precision"],
    }
    (folder / "machine.json").write_text(json.dumps(machine))


def result(folder):
    """The summary, the last validation, and the mean of the last tenth of the logged batches."""
    summary = json.loads((folder / "summary.json").read_text())
    del summary["test_recall"]
    late = [row for row in read_metrics(folder / "metrics.csv") if int(row["step"]) > 0.9 * summary["steps"]]
    for name in late[0]:
        values = [float(row[name]) for row in late if row[name]]
        if name.startswith(CURVES) and "recall" not in name and values:
            summary[name] = values[-1] if name.startswith("val/") else statistics.mean(values)
    return summary | json.loads((folder / "machine.json").read_text())


def write_results(name, runs):
    rows = [{"row": row} | result(folder) for row, _, folder in runs if (folder / "machine.json").exists()]
    records.write(name, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    experiments = yaml.safe_load((HERE / "experiments.yaml").read_text())
    for name in options.names:
        experiment = experiments[name]
        root = ["--data.root", str(options.data / experiment["data"])] if options.data else []
        runs = [
            (
                row,
                [*shlex.split(f"{experiment.get('flags', '')} {flags}"), *root, "--seed_everything", str(seed)],
                options.work / name / f"{row.replace(' ', '_').replace('/', '_')}-{seed}",
            )
            for seed in experiment["seeds"]
            for row, flags in experiment["rows"].items()
        ]
        for _, flags, folder in runs:
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout), FileLock(folder / "lock", timeout=0):
                if not (folder / "machine.json").exists():
                    train(flags, folder)
                write_results(name, runs)


if __name__ == "__main__":
    main()
