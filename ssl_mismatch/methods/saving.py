"""What a method adds to Lightning's checkpoint, so that the file alone is enough to predict or resume."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import nn

from ssl_mismatch import __version__, methods
from ssl_mismatch.callbacks.metrics import Calibration
from ssl_mismatch.checkpoints import (
    FORMAT_VERSION,
    RECORD,
    arguments_for,
    class_name,
    plain,
    read_checkpoint,
    record_of,
)
from ssl_mismatch.data.decoding import Framing
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.messages import InputError, listed, require, say
from ssl_mismatch.networks.backbones import is_named_backbone, weights_from_checkpoint

if TYPE_CHECKING:
    from ssl_mismatch.methods.base import Method

AnyMethod = TypeVar("AnyMethod", bound="Method")
REFERENCES = "nearest_labeled.references"


def backbone_name(backbone: str | nn.Module) -> str:
    return backbone if isinstance(backbone, str) else f"{type(backbone).__module__}:{type(backbone).__qualname__}"


def add_record(model: Method, checkpoint: dict[str, Any]) -> None:
    assert model.info is not None
    trainer, interval = model.trainer, model.trainer.val_check_interval
    checkpoint["hyper_parameters"] = plain(model.hparams)
    checkpoint[RECORD] = {
        "format": FORMAT_VERSION,
        "version": __version__,
        "method": class_name(type(model)),
        "arguments": checkpoint["hyper_parameters"],
        "info": plain(asdict(model.info)),
        "calibration": asdict(model.evaluation.calibration),
        "data": class_name(type(model.data)),
        "data_arguments": model.data.settings,
        "trainer": {
            "max_steps": trainer.max_steps,
            "precision": str(trainer.precision),
            "accumulate_grad_batches": trainer.accumulate_grad_batches,
            "gradient_clip_val": trainer.gradient_clip_val,
            "val_check_interval": interval // trainer.accumulate_grad_batches if isinstance(interval, int) else None,
            "log_every_n_steps": trainer.log_every_n_steps,  # type: ignore[attr-defined]
        },
    }


def apply_record(model: Method, checkpoint: dict[str, Any]) -> None:
    record = record_of(checkpoint)
    info = DataInfo(**record["info"] | {"framing": Framing(**record["info"]["framing"])})
    if model._trainer is not None and model.trainer.state.fn == "fit":
        _check_same_run(model, record, info, checkpoint["global_step"])
    elif model.info != info:
        model.bind(info)
    if record["format"] == 1 and hasattr(model, "nearest_labeled"):  # PoolMatch from scratch kept no labeled features
        checkpoint["state_dict"].setdefault(REFERENCES, torch.zeros_like(model.nearest_labeled.references))
    model.evaluation.calibration = calibration = Calibration(**record["calibration"])
    require(calibration.known_share == model.evaluation.known_share, "known_share can only be set before training.")
    model.steps_done = checkpoint["global_step"]


def load(kind: type[AnyMethod], path: str | Path, given: dict[str, Any]) -> AnyMethod:
    """A checkpoint may name one of our methods. Any other code is used only if the caller supplies it."""
    checkpoint = read_checkpoint(path)
    record = checkpoint[RECORD]
    name = str(record["method"])
    ours = getattr(methods, name) if name in methods.__all__ else None
    if class_name(kind) == "Method":
        if ours is None:
            raise InputError(untrusted_method(path, name))
        kind = ours
    require(ours is None or issubclass(kind, ours), f"{path} holds {name}, not {kind.__name__}.")
    require("backbone" in given or not needs_users_backbone(record), untrusted_backbone(path, record))
    with weights_from_checkpoint():
        model = kind(**arguments_for(kind, record["arguments"]) | given)
    restore(model, checkpoint, path)
    return model


def restore(model: Method, checkpoint: dict[str, Any], path: str | Path) -> None:
    try:
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
    except (RuntimeError, TypeError, KeyError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{path} does not fit this {type(model).__name__}: {reason}") from error


def needs_users_backbone(record: dict[str, Any]) -> bool:
    return not is_named_backbone(record["arguments"].get("backbone"))


def untrusted_method(path: str | Path, name: str) -> str:
    return (
        f"{path} was made by {name}, which is not one of this library's methods, so it was not imported. "
        f"If you trust that code, add --model {name}, or call that class's own load_from_checkpoint."
    )


def untrusted_backbone(path: str | Path, record: dict[str, Any]) -> str:
    return (
        f"{path} uses the backbone {record['arguments'].get('backbone')}, which was not imported. If you trust "
        "that code, pass it again: as --model.backbone to fit and test, and as backbone elsewhere."
    )


def _check_same_run(model: Method, record: dict[str, Any], info: DataInfo, step: int) -> None:
    """Lightning would mix the checkpoint's state with the new settings, and say nothing."""
    assert model.info is not None
    require(
        info.fingerprint == model.info.fingerprint,
        f"The checkpoint was trained on other data (split {info.fingerprint}, seed {info.seed}) than this "
        f"(split {model.info.fingerprint}, seed {model.info.seed}). Resume with the run's own config.yaml.",
    )

    def settings(method: str, arguments: dict[str, Any], data: DataInfo, accumulation: int) -> dict[str, Any]:
        fields = ("class_names", "labeled_batch", "pool_batch", "flip", "seed", *["hierarchy"] * model.uses_hierarchy)
        own = {"method": method.rpartition(".")[2], "accumulate_grad_batches": accumulation}
        return own | arguments | {name: getattr(data, name) for name in fields} | {"pretrained": None}

    before = settings(record["method"], record["arguments"], info, record["trainer"]["accumulate_grad_batches"])
    now = settings(type(model).__name__, plain(model.hparams), model.info, model.trainer.accumulate_grad_batches)
    changed = [f"{key} was {before[key]}, now {now[key]}" for key in before if now.get(key, before[key]) != before[key]]
    require(not changed, f"A resumed run must keep its settings, but {listed(changed, 5)}.")
    planned, wanted = record["trainer"]["max_steps"], model.trainer.max_steps
    require(not 0 < wanted < step, f"The checkpoint is at step {step:,}, past the max_steps of {wanted:,}.")
    if planned != wanted:
        say(f"max_steps was {planned:,} and is now {wanted:,}. The schedules follow the new length from here.")
