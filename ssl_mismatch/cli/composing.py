"""From a command line to one config: checkpoint, presets and files, then the choice of method."""

import argparse
import inspect
from pathlib import Path
from typing import Any, NamedTuple

import lightning as L

from ssl_mismatch import methods
from ssl_mismatch.checkpoints import RECORD, argument_names, arguments_for, class_name, read_checkpoint
from ssl_mismatch.data.module import SplitDataModule
from ssl_mismatch.messages import require, unknown_name
from ssl_mismatch.methods import saving
from ssl_mismatch.methods.lookup import find_class, find_method
from ssl_mismatch.presets import Config, overlay, read_config, settle
from ssl_mismatch.training.trainer import make_trainer

DATA_MODULES = ("MismatchDataModule", "FolderDataModule")
TRAINER_SETTINGS = (
    "max_steps",
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "val_check_interval",
    "log_every_n_steps",
)
TOP_LEVEL = (
    "config",
    "model",
    "data",
    "trainer",
    "methods",
    "seed_everything",
    "ckpt_path",
    "floor",
    "print_config",
    "help",
)


class Composed(NamedTuple):
    config: Config  # in LightningCLI's form
    flags: list[str]  # those left for LightningCLI
    name: str  # for a new run folder
    preset: str | None
    checkpoint: dict[str, Any] | None


def compose(command: str, arguments: list[str]) -> Composed:
    parser = argparse.ArgumentParser(f"lightning {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--model", "--model.class_path")
    parser.add_argument("--data", "--data.class_path")
    parser.add_argument("--ckpt_path")
    chosen, flags = parser.parse_known_args(arguments)

    config: Config = {}
    for name in chosen.config:
        config = overlay(config, read_config(name))
    path = chosen.ckpt_path or config.pop("ckpt_path", None)
    require(bool(path) or command == "fit", f"Give the checkpoint to {command}: --ckpt_path FILE.")
    checkpoint = read_checkpoint(path) if path else None
    if checkpoint and not config:
        config = _config_of(checkpoint[RECORD], path, chosen, flags, with_trainer=command == "fit")
    elif checkpoint and command != "fit":  # the network is the checkpoint's, whatever a preset trains
        stored = _config_of(checkpoint[RECORD], path, chosen, flags, with_trainer=False, trusted=config)
        config = (
            {"seed_everything": stored["seed_everything"], "data": stored["data"]} | config | {"model": stored["model"]}
        )
    config.setdefault("data", {}).setdefault("class_path", _implied_data_module(config, flags))
    require(
        "class_path" in config.get("model", {}) or bool(chosen.model),
        "Give a preset, such as --config digits_case1.yaml, or a --model. `lightning list` names them.",
    )
    for key, name in (("model", chosen.model), ("data", chosen.data)):
        config = overlay(config, {key: {"class_path": name}} if name else {})
    config = settle(config) | {"ckpt_path": path and str(path)}

    kinds = {
        "model": find_method(config["model"].pop("class_path")),
        "data": find_class(config["data"].pop("class_path"), SplitDataModule, "data module", DATA_MODULES),
    }
    _refuse_unknown_keys(config, flags, kinds)
    config["model"].pop("num_classes", None)
    for key, kind in kinds.items():
        config[key] = {"class_path": f"{kind.__module__}.{kind.__qualname__}", "init_args": config[key]}
    preset = Path(chosen.config[0]).name if chosen.config else None
    stems = [Path(preset).stem] if preset and preset != "config.yaml" else []
    return Composed(config, flags, "-".join([*stems, kinds["model"].__name__]), preset, checkpoint)


def _config_of(
    record: dict[str, Any],
    path: str,
    chosen: argparse.Namespace,
    flags: list[str],
    with_trainer: bool,
    trusted: Config | None = None,
) -> Config:
    """A checkpoint's settings. It may name our classes, and other code only if the user names that too."""
    asked = (trusted or {}).get("model", {})
    method = chosen.model or (record["method"] if record["method"] in methods.__all__ else None)
    method = method or (record["method"] if record["method"] == asked.get("class_path") else None)
    require(method is not None, saving.untrusted_method(path, record["method"]))
    kind = find_method(str(method))
    arguments = arguments_for(kind, record["arguments"])
    if saving.needs_users_backbone(record):
        given = any(key_of(flag) == "model.backbone" for flag in flags)
        require(given or "backbone" in asked, saving.untrusted_backbone(path, record))
        arguments["backbone"] = asked.get("backbone", "small_cnn")  # a flag replaces this
    data = chosen.data or (record["data"] if record["data"] in DATA_MODULES else None)
    require(
        data is not None,
        f"{path} uses the data module {record['data']}. If you trust it, add --data {record['data']}.",
    )
    trainer = {key: record["trainer"].get(key) for key in TRAINER_SETTINGS}
    pool = record["data_arguments"].get("unlabeled")
    if not with_trainer and pool and not Path(pool).exists():  # scoring can do without it
        del record["data_arguments"]["unlabeled"]
    # jsonargparse would import and call a class that an argument names.
    values = [*arguments.values(), *record["data_arguments"].values(), *trainer.values()]
    require("class_path" not in repr(values), f"{path} names code among its settings, so it was not opened.")
    return {
        "seed_everything": record["info"]["seed"],
        "model": arguments | {"class_path": method},
        "data": (record["data_arguments"] if data == record["data"] else {}) | {"class_path": data},
        "trainer": trainer if with_trainer else {},
    }


def _implied_data_module(config: Config, flags: list[str]) -> str:
    own_images = "labeled" in config["data"] or any(key_of(flag) == "data.labeled" for flag in flags)
    return "FolderDataModule" if own_images else "MismatchDataModule"


def key_of(flag: str) -> str:
    return flag[2:].partition("=")[0].rstrip("+").replace(".init_args", "") if flag.startswith("--") else ""


def _refuse_unknown_keys(config: Config, flags: list[str], kinds: dict[str, type]) -> None:
    trainer = {*inspect.signature(make_trainer).parameters, *inspect.signature(L.Trainer).parameters}
    known = {key: argument_names(kind) for key, kind in kinds.items()}
    known["trainer"] = sorted(trainer - {"trainer_arguments", "check_val_every_n_epoch", "max_epochs", "min_epochs"})
    options = [*TOP_LEVEL, *(f"{section}.{name}" for section, names in known.items() for name in names)]
    given = [*config, *(f"{section}.{name}" for section in known for name in config.get(section, {}))]
    for key in [*map(str, given), *filter(None, map(key_of, flags))]:
        require(key != "model.num_classes" or key in given, "num_classes comes from the data. Leave it out.")
        if ".".join(key.split(".")[:2]) not in options and not key.endswith(".help"):
            section = key.partition(".")[0]
            owner = f"{class_name(kinds[section])} " if section in kinds else ""
            same_name = [option for option in options if option.endswith(f".{key.rpartition('.')[2]}")]
            require(not same_name, f"There is no {owner}setting '{key}'. Did you mean '{''.join(same_name[:1])}'?")
            if section in known:
                raise unknown_name(f"{owner or 'trainer '}setting", key.partition(".")[2], known[section])
            raise unknown_name("setting", key, options)
    for name in config.get("methods", {}):
        if "." not in str(name) and name not in methods.__all__:
            raise unknown_name("method", str(name), methods.__all__)
