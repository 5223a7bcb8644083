"""The base of callbacks whose state is tensors."""

import sys
from typing import Any

import lightning as L
import torch
from torch import Tensor, nn


def total_steps(trainer: L.Trainer) -> int:
    return max(1, int(min(trainer.estimated_stepping_batches, sys.maxsize)))  # it is infinite without a limit


def starts_step(trainer: L.Trainer, batch_index: int) -> bool:
    return batch_index % trainer.accumulate_grad_batches == 0


def optimizer_stepped(trainer: L.Trainer, batch_index: int) -> bool:
    return (batch_index + 1) % trainer.accumulate_grad_batches == 0


def is_logging_step(trainer: L.Trainer, batch_index: int) -> bool:
    step, interval = trainer.global_step, trainer.log_every_n_steps  # type: ignore[attr-defined]
    due = step == total_steps(trainer) or (interval > 0 and step % interval == 0)
    return due and optimizer_stepped(trainer, batch_index)


class StateCallback(nn.Module, L.Callback):
    """A callback that is also a module.

    Make it an attribute of the LightningModule and return it from `configure_callbacks`. Its buffers then
    move with the model and come back with `load_from_checkpoint`, which skips ordinary callback state.
    """

    progress: Tensor

    def __init__(self, name: str | None = None) -> None:
        """`name` tells two of one class apart in `Trainer(callbacks=...)`. By default it is the attribute's."""
        super().__init__()
        self.name = name
        self.register_buffer("progress", torch.zeros(()), persistent=False)

    @property
    def state_key(self) -> str:
        return f"{type(self).__qualname__}[{self.name}]"

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        attribute = next((name for name, module in pl_module.named_modules() if module is self), None)
        if attribute is None:  # given to the Trainer alone
            attribute = f"{type(self).__name__}_{trainer.callbacks.index(self)}"  # type: ignore[attr-defined]
            pl_module.add_module(attribute, self)
        self.name = self.name or attribute

    def on_train_batch_start(self, trainer: L.Trainer, *_: Any) -> None:
        self.progress.fill_(trainer.global_step / total_steps(trainer))


def push(ring: Tensor, count: Tensor, rows: Tensor) -> None:
    """Append to a first-in, first-out buffer that has been given `count` rows so far."""
    positions = (count + torch.arange(len(rows), device=ring.device)) % len(ring)
    ring.index_copy_(0, positions[-len(ring) :], rows[-len(ring) :].to(ring.dtype))
    count += len(rows)
