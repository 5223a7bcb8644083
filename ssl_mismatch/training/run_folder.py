"""The files of a run."""

import json
import platform
import secrets
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import torch
import yaml
from lightning.pytorch.loggers import WandbLogger
from numpy.typing import NDArray

from ssl_mismatch import __version__
from ssl_mismatch.checkpoints import plain, read_checkpoint
from ssl_mismatch.files import replacing, write_json, write_text
from ssl_mismatch.messages import InputError, say
from ssl_mismatch.methods.base import Method
from ssl_mismatch.training.checkpointing import LAST_CHECKPOINT
from ssl_mismatch.training.metrics_file import MetricsFile, read_metrics
from ssl_mismatch.training.summary import against_the_floor, in_words, summarize
from ssl_mismatch.training.tracking import finish_wandb, start_wandb

POOL_SCORES = "pool_scores.npz"
RUN_FILES = ("run.json", "config.yaml", "metrics.csv", "summary.json", "report.html", LAST_CHECKPOINT)


def new_folder(name: str = "") -> Path:
    return Path("runs", "-".join(filter(None, (time.strftime("%Y%m%d-%H%M%S"), name, secrets.token_hex(2)))))


def folder_of(checkpoint: str | Path) -> Path | None:
    """The run folder in which a checkpoint lies, if it does."""
    folder = Path(checkpoint).absolute().parent.parent
    return (
        folder if Path(checkpoint).absolute().parent.name == "checkpoints" and (folder / "run.json").is_file() else None
    )


class RunFolder(L.Callback):
    """Claims the folder when training starts, and writes the result when it has been tested.

    A Trainer that only evaluates writes nothing, so it cannot harm a finished run.
    """

    def __init__(self, path: Path, chosen_by_user: bool, track: bool, report: bool) -> None:
        self.path, self.chosen_by_user, self.track, self.report = path, chosen_by_user, track, report
        self.run_id = secrets.token_hex(6)
        self.config: dict[str, Any] | None = None  # the command sets these
        self.config_name: str | None = None
        self.test_follows = False
        self.floor_accuracy: float | None = None
        self.wandb: WandbLogger | None = None
        self.claimed = False

    def location(self) -> Path:
        return self.path

    def state_dict(self) -> dict[str, Any]:
        return {"run_id": self.run_id}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.run_id = state_dict["run_id"]

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        if stage == "fit":
            self.path = Path(trainer.strategy.broadcast(str(self.path)))

    def on_fit_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.ckpt_path and not self.chosen_by_user:
            self.path = folder_of(trainer.ckpt_path) or self.path
        objection = self._objection(trainer.ckpt_path, pl_module.steps_done) if trainer.is_global_zero else None
        if objection := trainer.strategy.broadcast(objection):
            raise InputError(
                f"{self.path} already holds {objection}, which is left as it is. Choose another "
                f"--trainer.default_root_dir, or resume that run with --ckpt_path {self.path / LAST_CHECKPOINT}."
            )
        finished = pl_module.steps_done == trainer.max_steps and (self.path / "summary.json").exists()
        if trainer.strategy.broadcast(finished):
            say(f"The run in {self.path} has finished already, and is left as it is.")
            return
        if trainer.is_global_zero:
            self._describe_run(trainer, pl_module)
        if not self.claimed:
            trainer.loggers.append(MetricsFile(self.path / "metrics.csv", pl_module.steps_done))
            if self.track and trainer.is_global_zero:
                config = self.config or {"model": plain(pl_module.hparams), "data": pl_module.data.settings}
                config = {"method": type(pl_module).__name__, **config}
                self.wandb = start_wandb(self.path, self.run_id, config)
                trainer.loggers.extend([self.wandb] if self.wandb else [])
        self.claimed = True

    def on_fit_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        test_follows = self.test_follows and len(pl_module.data.test_dataloader()) > 0
        if self.claimed and trainer.is_global_zero and not test_follows:
            self._write_result(pl_module)

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if trainer.is_global_zero:  # a finished run is being extended, so its result no longer holds
            for name in ("summary.json", "report.html"):
                (self.path / name).unlink(missing_ok=True)

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "validate":
            say("\n".join(in_words(pl_module, "val")))
        elif self.claimed and trainer.is_global_zero and not trainer.sanity_checking:
            self._keep_pool_scores(pl_module)

    def on_test_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not self.claimed:
            say("\n".join(in_words(pl_module, "test")))
        elif trainer.is_global_zero:
            self._write_result(pl_module)

    def close(self) -> None:
        if self.wandb is not None:
            finish_wandb(self.wandb)

    def _objection(self, checkpoint: Any, step: int) -> str | None:
        """What training in this folder would overwrite."""
        record, last = self.path / "run.json", self.path / LAST_CHECKPOINT
        if not record.is_file():
            return "a run" if any((self.path / name).exists() for name in RUN_FILES) else None
        if not checkpoint:  # a run that died before its first checkpoint left nothing to lose
            return "a run" if last.exists() or (self.path / "summary.json").exists() else None
        if json.loads(record.read_text())["id"] != self.run_id:
            return "a run"
        with suppress(InputError):  # a damaged last.ckpt is the reason to resume from a copy
            if last.exists() and not last.samefile(checkpoint) and read_checkpoint(last)["global_step"] > step:
                return "a later step of this run"
        return None

    def _describe_run(self, trainer: L.Trainer, model: Method) -> None:
        assert model.info is not None
        packages = {name: version(name) for name in ("torch", "torchvision", "lightning", "numpy", "pillow")}
        start = {
            "step": model.steps_done,
            "versions": {"ssl-mismatch": __version__, "python": platform.python_version(), **packages},
            "device": f"{trainer.world_size} x {model.device.type}",
            "threads": torch.get_num_threads(),
            "precision": trainer.precision,
        }
        record = self.path / "run.json"
        earlier = json.loads(record.read_text()) if trainer.ckpt_path and record.is_file() else {}
        identity = {
            "id": self.run_id,
            "split": model.info.fingerprint,
            "config": earlier.get("config", self.config_name),
        }
        write_json(record, identity | {"starts": [*earlier.get("starts", []), start]})
        if self.config is not None:
            write_text(self.path / "config.yaml", yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
        if model.data.split.skipped:
            write_json(self.path / "skipped.json", model.data.split.skipped)
        if model.uses_hierarchy:
            text = yaml.safe_dump(model.info.hierarchy, default_flow_style=None, allow_unicode=True)
            write_text(self.path / "hierarchy.yaml", text)
        what = f"{type(model).__name__} ({model.describe_backbone()})"
        say(f"Training {what} on {start['device']}, {trainer.precision}, in {self.path}")

    def _pool_scores(self) -> dict[int, NDArray[np.float32]]:
        if not (self.path / POOL_SCORES).is_file():
            return {}
        with np.load(self.path / POOL_SCORES) as file:
            return {int(step): scores for step, scores in file.items()}

    def _keep_pool_scores(self, model: Method) -> None:
        if pool := model.evaluation.results["val"].parts.get("pool"):
            earlier = {str(step): scores for step, scores in self._pool_scores().items() if step < model.steps_done}
            with replacing(self.path / POOL_SCORES) as draft, draft.open("wb") as file:
                np.savez(file, allow_pickle=False, **earlier, **{str(model.steps_done): pool.unknown_score.numpy()})

    def _write_result(self, model: Method) -> None:
        answer = in_words(model, "test" if "test" in model.evaluation.results else "val")
        answer += against_the_floor(model, self.floor_accuracy, self.path / "config.yaml" if self.config else None)
        say("\n".join(answer))
        if self.report:
            from ssl_mismatch.reporting.run_page import run_page  # Matplotlib takes a while to load

            rows = read_metrics(self.path / "metrics.csv")
            page = run_page(model, [*answer, model.evaluation.calibration.describe()], rows, self._pool_scores())
            page.write(self.path / "report.html")
            if self.wandb is not None:
                page.send_to(self.wandb.experiment)
        write_json(self.path / "summary.json", summarize(model) | {"floor_accuracy": self.floor_accuracy})
        say(f"See {self.path / 'report.html' if self.report else self.path}")
