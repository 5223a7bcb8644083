import csv
import statistics
from pathlib import Path

from ssl_mismatch.workflows.results import find_runs

RESULTS = Path(__file__).parent / "results"
BARE = ("--trainer.logger=false", "--trainer.enable_report=false")
KEPT = ("table", "variant", "seed", "steps", "test_accuracy", "validation_accuracy", "pool_auroc", "test_auroc_seen")
KEPT += ("test_open_set_accuracy", "pool_score_shared", "pool_score_unknown", "parameters", "seconds_per_step", "split")
CURVES = ("val/pool_", "similarity_ratio/", "pool/")


def read(name):
    path = RESULTS / f"{name}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def write(name, rows):
    with (RESULTS / f"{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows({k: f"{v:.5g}" if isinstance(v, float) else v for k, v in row.items()} for row in rows)


def row_of(folder, run):
    """A run with its precision, its last validation and the means of the last tenth of its logged batches."""
    (stored,) = find_runs(folder)
    row = {name: run.get(name) for name in KEPT} | {"precision": stored.precision}
    late = [line for line in stored.metrics if int(line["step"]) > 0.9 * run["steps"]]
    for name in (name for name in late[0] if name.startswith(CURVES)):
        if values := [float(line[name]) for line in late if line[name]]:
            row[name] = values[-1] if name.startswith("val/") else statistics.mean(values)
    return row


def write_runs(folder, runs):
    write(folder.name, [row_of(folder / run["folder"], run) for run in runs])
