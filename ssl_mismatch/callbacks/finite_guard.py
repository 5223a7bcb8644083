"""Stop a run whose loss is no longer a number, before it replaces a good checkpoint."""

from typing import Any

import lightning as L
import torch
from torch import Tensor

from ssl_mismatch.callbacks.state import is_logging_step
from ssl_mismatch.devices import gather
from ssl_mismatch.messages import TrainingError

NEVER = 1 << 62
ADVICE = "Training stopped, and no checkpoint was replaced. Try a lower --model.lr."


class FiniteGuard(L.Callback):
    """Notes each term's first bad step on the device, and reads that only before logging or saving."""

    def __init__(self) -> None:
        self._first_bad: dict[tuple[str, ...], Tensor] = {}

    def on_fit_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._first_bad = {}

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        names, values = tuple(outputs["terms"]), torch.stack(list(outputs["terms"].values()))
        bad_at = torch.where(values.isfinite(), NEVER, outputs["step"])
        self._first_bad[names] = torch.minimum(self._first_bad.get(names, bad_at), bad_at)
        if is_logging_step(trainer, batch_idx):
            self.check()

    def on_validation_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.check()

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.check()

    def on_save_checkpoint(self, trainer: L.Trainer, pl_module: L.LightningModule, checkpoint: Any) -> None:
        self.check()
        weights = [tensor for tensor in checkpoint["state_dict"].values() if torch.is_tensor(tensor)]
        finite = torch.stack([tensor.isfinite().all() for tensor in weights]).all()
        if not gather(finite[None]).all():
            raise TrainingError(f"The weights are not finite after step {trainer.global_step:,}. {ADVICE}")

    def check(self) -> None:
        for names, steps in self._first_bad.items():
            step, term = gather(steps[None]).amin(0).min(0)
            if step < NEVER:
                raise TrainingError(f"The loss term '{names[term]}' is not finite at step {int(step):,}. {ADVICE}")
