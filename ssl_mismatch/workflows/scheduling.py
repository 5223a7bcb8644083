"""Run jobs side by side, each in its own process, so that one's crash costs only that job."""

import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil
import torch
from filelock import FileLock
from tqdm import tqdm

from ssl_mismatch.messages import listed
from ssl_mismatch.training.checkpointing import LAST_CHECKPOINT
from ssl_mismatch.training.metrics_file import read_metrics

LOG = "log.txt"
BYTES_PER_WORKER = 3 << 30
POLL_SECONDS = 2


@dataclass(frozen=True)
class Job:
    name: str
    flags: list[str]  # of `fit`
    folder: Path
    steps: int
    environment: dict[str, str]

    def share_done(self) -> float:
        rows = read_metrics(self.folder / "metrics.csv")
        return min(1, int(rows[-1]["step"]) / self.steps) if rows else 0


def plan_slots(workers: int | None, jobs: int, gpus: int) -> list[dict[str, str]]:
    """The environment of each worker: a GPU to itself, or an equal share of the cores."""
    cores = torch.get_num_threads()
    workers = min(jobs, workers or gpus or max(1, min(cores, psutil.virtual_memory().available // BYTES_PER_WORKER)))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    return [
        {"OMP_NUM_THREADS": str(max(1, cores // workers))}
        | ({"CUDA_VISIBLE_DEVICES": visible[n % gpus]} if gpus else {})
        for n in range(workers)
    ]


def run_jobs(
    jobs: Sequence[Job], slots: list[dict[str, str]], command: str, on_end: Callable[[Job, str | None], None]
) -> None:
    """`command` names the function that takes the command line. `on_end` gets each job, and why it failed."""
    # A fork of one process that has done the imports starts a run seconds sooner.
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(["ssl_mismatch.cli.training", "torch._dynamo"])
    waiting, free, ended = list(jobs), list(slots), 0
    running: dict[BaseProcess, tuple[Job, dict[str, str]]] = {}
    bar_format = "{l_bar}{bar}| {n:.1f}/{total} runs [{remaining} left{postfix}]"
    interval = POLL_SECONDS if sys.stderr.isatty() else 60
    earlier = {job.folder: job.share_done() for job in jobs}  # or resumed runs would shorten the time left
    bar = tqdm(
        total=len(jobs),
        initial=sum(earlier.values()),
        bar_format=bar_format,
        mininterval=interval,
        miniters=0,
        smoothing=0,
    )
    with _stopping(running), bar:
        while waiting or running:
            while waiting and free:
                job, slot = waiting.pop(0), free.pop()
                environment = job.environment | dict(os.environ) | slot
                process = context.Process(target=_run, args=(command, job, environment))  # type: ignore[attr-defined]
                process.start()
                running[process] = job, slot
            wait([process.sentinel for process in running], POLL_SECONDS)
            for process in [process for process in running if not process.is_alive()]:
                job, slot = running.pop(process)
                free.append(slot)
                ended += 1
                on_end(job, _failure(job, process.exitcode))
            bar.set_postfix_str(listed([job.folder.name[:30] for job, _ in running.values()], 2), refresh=False)
            shares = [job.share_done() for job, _ in running.values()] + [earlier[job.folder] for job in waiting]
            bar.update(ended + sum(shares) - bar.n)


@contextmanager
def _stopping(running: dict[BaseProcess, tuple[Job, dict[str, str]]]) -> Iterator[None]:
    """However the block is left, the runs first save their checkpoints."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number)) if in_main_thread else None
    try:
        yield
    finally:
        for process in running:
            process.terminate()
        for process in running:
            process.join()
        if in_main_thread:
            signal.signal(signal.SIGTERM, before)


def _run(command: str, job: Job, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    job.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(job.folder / ".lock"), (job.folder / LOG).open("a") as log:  # a killed compare's run may live on
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
        checkpoint = job.folder / LAST_CHECKPOINT
        resume = ["--ckpt_path", str(checkpoint)] if checkpoint.exists() else []
        pkgutil.resolve_name(command)(["fit", *job.flags, "--trainer.default_root_dir", str(job.folder), *resume])


def _failure(job: Job, status: int | None) -> str | None:
    if status == 0:
        return None
    if status and status < 0:
        return f"It was killed by {signal.Signals(-status).name}."
    log = job.folder / LOG
    lines = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
    return lines[-1].rpartition("Error: ")[2] if lines else f"It ended with status {status}."
