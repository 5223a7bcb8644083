import sys
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from ssl_mismatch.callbacks.state import total_steps

SHOWN = {"loss/total": "loss {:.3f}", "val/accuracy": "validation accuracy {:.1%}"}


class StepProgressBar(ProgressBar):
    """One bar for the whole run, with the time left. In a log file it is redrawn twice a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm[Any] | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._bar = tqdm(
            desc=type(pl_module).__name__,
            total=total_steps(trainer),
            initial=trainer.global_step,
            disable=not self._enabled,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            smoothing=0.05,
            dynamic_ncols=True,
            unit="step",
            bar_format="{l_bar}{bar}| {n:,}/{total:,} [{remaining} left, {rate_fmt}{postfix}]",
        )

    def on_train_batch_end(self, trainer: L.Trainer, *_: Any) -> None:
        if self._bar is not None:
            self._describe(trainer, self._bar)
            self._bar.update(trainer.global_step - self._bar.n)

    def on_train_end(self, trainer: L.Trainer, *_: Any) -> None:
        if self._bar is not None:
            self._describe(trainer, self._bar)
            self._bar.close()
            self._bar = None

    on_exception = on_train_end  # type: ignore[assignment]

    def _describe(self, trainer: L.Trainer, bar: "tqdm[Any]") -> None:
        metrics = trainer.callback_metrics
        shown = [text.format(metrics[name]) for name, text in SHOWN.items() if name in metrics]
        bar.set_postfix_str(", ".join(shown), refresh=False)
