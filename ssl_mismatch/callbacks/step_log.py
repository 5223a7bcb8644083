"""What is logged about a training step."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import lightning as L
import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_accuracy

from ssl_mismatch.callbacks.state import is_logging_step, optimizer_stepped, starts_step
from ssl_mismatch.data.images import NO_LABEL, UNKNOWN_SEEN
from ssl_mismatch.data.split import Split
from ssl_mismatch.devices import gather

WARM_UP_STEPS = 3  # allocation and kernel selection make the first steps slow


class PoolUse(NamedTuple):
    """What a method made of a batch's pool images."""

    indices: Tensor
    pseudo_labels: Tensor
    weights: Tensor


class StepLog(L.Callback):
    """Logs the batch of every logging step. Only this and the evaluation see the pool's true labels."""

    def __init__(self) -> None:
        self.timed_seconds, self.timed_steps = 0.0, 0
        self._untimed, self._clock = WARM_UP_STEPS, 0.0

    @property
    def seconds_per_step(self) -> float | None:
        return self.timed_seconds / self.timed_steps if self.timed_steps else None

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.timed_seconds, "steps": self.timed_steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.timed_seconds, self.timed_steps = state_dict["seconds"], state_dict["steps"]

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._untimed, self._clock = WARM_UP_STEPS, time.perf_counter()

    def on_validation_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._clock = time.perf_counter()

    def on_train_batch_start(self, trainer: L.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        if starts_step(trainer, batch_idx):
            self._fetch_seconds = time.perf_counter() - self._clock

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not optimizer_stepped(trainer, batch_idx):
            return
        if is_logging_step(trainer, batch_idx):
            metrics = self._metrics(trainer, module.data.split, outputs)
            if self.seconds_per_step:
                images = (len(batch.labeled) + len(batch.pool) * bool(module.pool_views)) * trainer.world_size
                metrics["speed/seconds_per_step"] = self.seconds_per_step
                metrics["speed/data_seconds"] = self._fetch_seconds + outputs["view_seconds"]
                metrics["speed/images_per_second"] = images * trainer.accumulate_grad_batches / self.seconds_per_step
            trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
            for logger in trainer.loggers:
                logger.log_metrics(metrics, step=trainer.global_step)
        before, self._clock = self._clock, time.perf_counter()
        self._untimed -= 1
        if self._untimed < 0:
            self.timed_seconds += self._clock - before
            self.timed_steps += 1

    def _metrics(self, trainer: L.Trainer, split: Split, outputs: dict[str, Any]) -> dict[str, float]:
        values = {f"loss/{name}": term for name, term in outputs["terms"].items()}
        values["loss/total"] = sum(outputs["terms"].values())
        metrics = {"lr": trainer.optimizers[0].param_groups[0]["lr"]}
        for name, value in (values | outputs["notes"]).items():
            metrics |= by_class(name, gather(value[None].float()).mean(0), split.class_names)
        if outputs["pool_use"] is not None:
            metrics |= _pool_metrics(PoolUse(*(gather(part).cpu() for part in outputs["pool_use"])), split)
        return metrics


def by_class(name: str, value: Tensor, class_names: Sequence[str]) -> dict[str, float]:
    if value.ndim == 0:
        return {name: value.item()}
    return {f"{name}/{label}": entry for label, entry in zip(class_names, value.tolist(), strict=True)}


def _pool_metrics(use: PoolUse, split: Split) -> dict[str, float]:
    metrics = {"pool/share_in_use": use.weights.clamp(max=1).mean().item()}
    truth = torch.from_numpy(split.pool.labels[use.indices.numpy()])
    shared = truth >= 0
    if shared.any():
        accuracy = multiclass_accuracy(use.pseudo_labels[shared], truth[shared], len(split.class_names), "micro")
        metrics["pool/pseudo_label_accuracy"] = accuracy.item()
    if (truth != NO_LABEL).any():
        metrics["pool/weight_shared"] = use.weights[shared].mean().item()
        metrics["pool/weight_unknown"] = use.weights[truth == UNKNOWN_SEEN].mean().item()
    return metrics
