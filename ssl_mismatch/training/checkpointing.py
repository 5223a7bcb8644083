"""Save often, never half a file, and once more when told to stop."""

import io
import shlex
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import CheckpointIO

from ssl_mismatch.callbacks.state import optimizer_stepped
from ssl_mismatch.checkpoints import read_checkpoint
from ssl_mismatch.devices import gather
from ssl_mismatch.files import replacing
from ssl_mismatch.messages import TrainingError, say

LAST_CHECKPOINT = Path("checkpoints", "last.ckpt")
LONGEST_GAP_SECONDS = 300


class SafeCheckpointIO(CheckpointIO):
    """Lightning writes to the system's temporary folder first, from where a move is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        contents = io.BytesIO()  # torch.save would hide a full disk behind an error of its own
        torch.save(checkpoint, contents)
        try:
            with replacing(Path(path)) as draft:
                draft.write_bytes(contents.getbuffer())
        except OSError as error:
            raise TrainingError(
                f"Could not write {path}: {error.strerror}. Any earlier checkpoint is intact."
            ) from error

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpointer(Checkpoint):
    """Writes last.ckpt at the start, every `interval` steps or five minutes, on a signal, and at the end.

    It saves only between steps, after any validation, so a resumed run repeats nothing and skips nothing.
    """

    def __init__(self, folder: Callable[[], Path], interval: int) -> None:
        self.folder, self.interval = folder, interval
        self._signal, self._stop_for, self._due = 0, 0, False
        self._saved_step, self._saved_time = -1, 0.0

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._signal, self._saved_step, self._saved_time = 0, -1, time.monotonic()
        # Lightning's own handlers stop mid-step or exit with 0. It puts the previous ones back afterwards.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._note_signal)
        if trainer.global_step == 0:
            self._save(trainer)

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not optimizer_stepped(trainer, batch_idx):
            return
        self._stop_for, overdue = self._signal, time.monotonic() - self._saved_time > LONGEST_GAP_SECONDS
        if trainer.world_size > 1:  # a signal may reach one rank only, and clocks differ
            votes = torch.tensor([[self._stop_for, overdue]], device=module.device)
            self._stop_for, overdue = gather(votes).amax(0).tolist()
        self._due = bool(self._stop_for or overdue or trainer.global_step % self.interval == 0)
        if not _validation_follows(trainer):
            self._save_if_due(trainer)

    def on_validation_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._save_if_due(trainer)

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._save(trainer)

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C will not wait
        self._signal = number

    def _save_if_due(self, trainer: L.Trainer) -> None:
        if not self._due:
            return
        self._due = False
        self._save(trainer)
        if self._stop_for:
            say(f"\nStopped and saved at step {trainer.global_step:,}. To resume:\n  {self._resume_command()}")
            raise SystemExit(128 + self._stop_for)

    def _save(self, trainer: L.Trainer) -> None:
        if self._saved_step != trainer.global_step:
            trainer.save_checkpoint(self.folder() / LAST_CHECKPOINT, weights_only=False)
            self._saved_step, self._saved_time = trainer.global_step, time.monotonic()

    def _resume_command(self) -> str:
        config, checkpoint = self.folder() / "config.yaml", self.folder() / LAST_CHECKPOINT
        if config.exists():
            return shlex.join(["lightning", "fit", "--config", str(config), "--ckpt_path", str(checkpoint)])
        return f"trainer.fit(model, datamodule=data, ckpt_path={str(checkpoint)!r})"


def _validation_follows(trainer: L.Trainer) -> bool:
    batches = trainer.global_step * trainer.accumulate_grad_batches
    due = trainer.should_stop or batches % (trainer.val_check_batch or 1) == 0
    return due and trainer.enable_validation
