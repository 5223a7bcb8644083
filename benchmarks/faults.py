"""Kill runs at random moments, resume them, and compare each with an unbroken run. Needs fork().

    python benchmarks/faults.py

Runs are forked after the imports, so that every kill falls within the work. They save every other step, so
that some kills fall within a write.
"""

import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import records
import torch

from ssl_mismatch import InputError, methods
from ssl_mismatch.checkpoints import read_checkpoint
from ssl_mismatch.cli import main as lightning
from ssl_mismatch.training.metrics_file import read_metrics

KILLS = {signal.SIGKILL: 10, signal.SIGTERM: 2, signal.SIGINT: 2}  # for each method
FLAGS = "--config digits_case1.yaml --trainer.max_steps 40 --trainer.val_check_interval 10 --floor false "
FLAGS += (
    "--trainer.checkpoint_interval 2 --trainer.accelerator cpu --trainer.logger false --trainer.enable_report false"
)


def start(method, folder):
    checkpoint = folder / "checkpoints/last.ckpt"
    resume = ["--ckpt_path", str(checkpoint)] if checkpoint.exists() else []

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have had it ignored
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        lightning(["fit", *FLAGS.split(), "--model", method, "--trainer.default_root_dir", str(folder), *resume])

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def outcome(folder):
    """Every tensor of the model and the optimizer, and every logged figure but the speed."""
    checkpoint = read_checkpoint(folder / "checkpoints/last.ckpt")
    momenta = [state["momentum_buffer"] for state in checkpoint["optimizer_states"][0]["state"].values()]
    rows = read_metrics(folder / "metrics.csv")
    figures = [{name: value for name, value in row.items() if value and "speed" not in name} for row in rows]
    return [tensor.numpy().tobytes() for tensor in (*checkpoint["state_dict"].values(), *momenta)], figures


def trial(method, folder, number, delay, expected):
    process = start(method, folder)
    process.join(delay)
    if process.exitcode is not None:
        return None
    os.kill(process.pid, number)
    process.join()
    if process.exitcode == 0:  # it had finished its work
        return None
    mid_write = any(folder.rglob("*.partial"))
    resumed = start(method, folder)
    resumed.join()
    try:
        lost, differs = resumed.exitcode != 0, outcome(folder) != expected
    except InputError:
        lost, differs = True, False
    return Counter({number.name: 1, "mid_write": mid_write, "lost": lost, "differs": differs})


def main():
    random.seed(0)
    torch.set_num_threads(1)
    for module in ("ssl_mismatch.cli.training", "sklearn.datasets", "scipy.cluster.hierarchy", "torch._dynamo"):
        __import__(module)
    rows = []
    for method in methods.__all__:
        with tempfile.TemporaryDirectory() as work:
            began = time.perf_counter()
            start(method, Path(work, "unbroken")).join()
            length, expected = time.perf_counter() - began, outcome(Path(work, "unbroken"))
            counts = Counter()
            for number, kills in KILLS.items():
                while counts[number.name] < kills:
                    folder = Path(tempfile.mkdtemp(dir=work))
                    counts.update(trial(method, folder, number, random.uniform(0, length), expected))
        columns = (*(number.name for number in KILLS), "mid_write", "lost", "differs")
        rows.append({"row": method} | {name: int(counts[name]) for name in columns})
        print(rows[-1], flush=True)
    records.write("faults", rows)


if __name__ == "__main__":
    main()
