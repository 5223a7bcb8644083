from pathlib import Path
from typing import Any, Literal

import lightning as L
from lightning.pytorch.loggers import Logger

from ssl_mismatch.messages import require
from ssl_mismatch.training.checkpointing import Checkpointer, SafeCheckpointIO
from ssl_mismatch.training.compilation import Compilation
from ssl_mismatch.training.hardware import fastest_precision
from ssl_mismatch.training.progress import StepProgressBar
from ssl_mismatch.training.run_folder import RunFolder, new_folder

Precision = Literal["auto", "32-true", "bf16-mixed", "16-mixed", "32", "bf16", "16", 32, 16]


def make_trainer(
    max_steps: int = 15_000,
    default_root_dir: str | Path | None = None,
    precision: Precision = "auto",
    accelerator: str = "auto",
    devices: int | str | list[int] = 1,
    accumulate_grad_batches: int = 1,
    val_check_interval: int | None = None,
    checkpoint_interval: int | None = None,
    log_every_n_steps: int | None = None,
    logger: bool | Logger | list[Logger] = True,
    callbacks: list[L.Callback] | L.Callback | None = None,
    enable_checkpointing: bool = True,
    enable_progress_bar: bool = True,
    enable_report: bool = True,
    enable_model_summary: bool = False,
    num_sanity_val_steps: int = 0,
    benchmark: bool = True,
    plugins: list[Any] | None = None,
    compile: bool | Literal["auto"] = "auto",
    **trainer_arguments: Any,
) -> L.Trainer:
    """A Trainer on the fast path that writes a run folder. Other arguments go to Lightning's Trainer.

    Args:
        max_steps: The length of the run, in optimizer steps. Every schedule is a share of it.
        default_root_dir: The run folder. By default a new one under runs/, or the resumed checkpoint's.
        precision: With 'auto', bf16-mixed where the hardware has bf16, and otherwise 32-true.
        accelerator: As in Lightning.
        devices: As in Lightning. The batch is shared among them.
        accumulate_grad_batches: Batches in one optimizer step.
        val_check_interval: Steps between validations. By default a tenth of the run, and 5,000 at most.
        checkpoint_interval: Steps between checkpoints. By default as between validations.
        log_every_n_steps: By default a fiftieth of the run, and 100 at most.
        logger: True for W&B where it is set up, false for none, or your own. metrics.csv is always written.
        callbacks: Added to this library's.
        enable_checkpointing: Whether to write checkpoints/last.ckpt.
        enable_progress_bar: Whether to show the progress bar.
        enable_report: Whether to write report.html.
        enable_model_summary: As in Lightning.
        num_sanity_val_steps: As in Lightning.
        benchmark: Let cuDNN choose its fastest kernels.
        plugins: Added to this library's.
        compile: Whether to use torch.compile. With 'auto', runs of 5,000 steps or more on one GPU do.
    """
    val_check_interval = min(5000, max(50, max_steps // 10)) if val_check_interval is None else val_check_interval
    checkpoint_interval = val_check_interval if checkpoint_interval is None else checkpoint_interval
    counts = {
        "max_steps": max_steps,
        "accumulate_grad_batches": accumulate_grad_batches,
        "val_check_interval": val_check_interval,
        "checkpoint_interval": checkpoint_interval,
    }
    for name, count in counts.items():
        require(count >= 1, f"{name} must be 1 or more, not {count}.")
    folder = RunFolder(
        Path(default_root_dir or new_folder()).expanduser(), bool(default_root_dir), logger is True, enable_report
    )
    callbacks = [
        folder,
        Compilation(compile),
        *(callbacks if isinstance(callbacks, list) else [callbacks] if callbacks else []),
    ]
    if enable_progress_bar and not any(isinstance(c, L.pytorch.callbacks.ProgressBar) for c in callbacks):
        callbacks.append(StepProgressBar())
    if enable_checkpointing:
        callbacks.append(Checkpointer(folder.location, checkpoint_interval))
    return L.Trainer(
        max_steps=max_steps,
        default_root_dir=folder.path,
        precision=fastest_precision(accelerator) if precision == "auto" else precision,  # type: ignore[arg-type]
        accelerator=accelerator,
        devices=devices,
        accumulate_grad_batches=accumulate_grad_batches,
        val_check_interval=val_check_interval * accumulate_grad_batches,  # Lightning counts batches
        check_val_every_n_epoch=None,
        log_every_n_steps=log_every_n_steps or min(100, max(1, max_steps // 50)),
        logger=False if isinstance(logger, bool) else logger,
        callbacks=callbacks,
        plugins=[SafeCheckpointIO(), *(plugins or [])],
        enable_checkpointing=enable_checkpointing,
        enable_progress_bar=enable_progress_bar,
        enable_model_summary=enable_model_summary,
        num_sanity_val_steps=num_sanity_val_steps,
        benchmark=benchmark,
        **trainer_arguments,
    )


def run_folder(trainer: L.Trainer) -> RunFolder:
    """The run folder of a Trainer from `make_trainer`."""
    return next(c for c in trainer.callbacks if isinstance(c, RunFolder))  # type: ignore[attr-defined]
