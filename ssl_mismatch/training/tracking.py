"""Weights & Biases, for users who have set it up. Nothing here may prompt or stall."""

import os
from pathlib import Path
from typing import Any

import requests
from lightning.pytorch.loggers import WandbLogger

from ssl_mismatch.messages import say


def wandb_mode() -> str | None:
    """'online', 'offline', or None for no W&B, found without importing it."""
    mode = os.environ.get("WANDB_MODE", "").lower() or _mode_in_settings_file()
    if mode == "disabled":
        return None
    if mode in ("offline", "dryrun"):
        return "offline"
    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    if not (os.environ.get("WANDB_API_KEY") or requests.utils.get_netrc_auth(server)):
        return None
    try:
        requests.head(server, timeout=3)
    except requests.RequestException:
        say("W&B cannot be reached, so this run is logged offline. Upload it later with `wandb sync`.")
        return "offline"
    return "online"


def _mode_in_settings_file() -> str:
    """`wandb offline` and `wandb disabled` write this file."""
    settings = Path("wandb", "settings")
    lines = settings.read_text().replace(" ", "").splitlines() if settings.is_file() else []
    return next((line.removeprefix("mode=") for line in lines if line.startswith("mode=")), "")


def start_wandb(folder: Path, run_id: str, config: dict[str, Any]) -> WandbLogger | None:
    mode = wandb_mode()
    if mode is None:
        return None
    import wandb

    if wandb.run is not None:  # the user's own, such as a sweep's
        wandb.run.config.update(config, allow_val_change=True)
        return WandbLogger(experiment=wandb.run, save_dir=folder)
    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "ssl-mismatch"),
            name=os.environ.get("WANDB_NAME", folder.name),
            id=os.environ.get("WANDB_RUN_ID", run_id) if "WANDB_SWEEP_ID" in os.environ else run_id,
            dir=folder.absolute(),
            config=config,
            mode="online" if mode == "online" else "offline",
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(init_timeout=20, console="off"),
        )
    except wandb.Error as error:
        say(f"W&B did not start ({error}). The run goes on, and writes metrics.csv.")
        return None
    run.define_metric("*", step_metric="trainer/global_step")
    return WandbLogger(experiment=run, save_dir=folder)


def finish_wandb(logger: WandbLogger) -> None:
    import wandb

    if logger.experiment is not wandb.run:  # the user's own run is theirs to finish
        logger.experiment.finish()
