"""`fit`, `validate` and `test`: LightningCLI, fed with a composed config."""

import inspect
import json
import logging
import pkgutil
import signal
import warnings
from contextlib import nullcontext
from typing import Any

import lightning as L
import yaml
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import SIGTERMException

import ssl_mismatch
from ssl_mismatch import methods
from ssl_mismatch.checkpoints import class_name
from ssl_mismatch.cli.composing import DATA_MODULES, Composed, compose
from ssl_mismatch.cli.parser import RaisingParser
from ssl_mismatch.data.module import SplitDataModule, absolute
from ssl_mismatch.messages import InputError, require, say
from ssl_mismatch.methods import saving
from ssl_mismatch.methods.base import Method
from ssl_mismatch.networks.backbones import weights_from_checkpoint
from ssl_mismatch.training.hardware import keep_freed_memory
from ssl_mismatch.training.run_folder import folder_of, new_folder
from ssl_mismatch.training.trainer import make_trainer, run_folder
from ssl_mismatch.workflows.floor import floor_accuracy, is_cheap

PATH_SETTINGS = ("root", "labeled", "unlabeled", "validation", "test", "hierarchy")


def run(command: str, arguments: list[str]) -> None:
    keep_freed_memory()
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec.*")  # between Lightning and PyTorch
    if any(flag in ("-h", "--help") or flag.partition("=")[0].endswith(".help") for flag in arguments):
        for name in (*methods.__all__, *DATA_MODULES):  # the help lists the subclasses that are imported
            getattr(ssl_mismatch, name)
        composed = Composed({}, arguments, "", None, None)
    else:
        composed = compose(command, arguments)
    try:
        Command(command, composed)
    except SIGTERMException:  # outside training, where Lightning would exit with 0
        raise SystemExit(128 + signal.SIGTERM) from None


class Parser(RaisingParser, LightningArgumentParser):
    pass


def whole_config(arguments: list[str]) -> dict[str, Any]:
    """The config.yaml that `fit` would write for these arguments. Nothing is built."""
    return Reading("fit", compose("fit", arguments)).whole_config()


class Reading(LightningCLI):
    """Parses a command, and stops there."""

    def __init__(self, command: str, composed: Composed) -> None:
        self.command, self.composed = command, composed
        super().__init__(
            Method,
            SplitDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_class=make_trainer,
            save_config_callback=None,
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"prog": f"lightning {command}"},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="The checkpoint to resume or to score.")
        parser.add_argument("--methods", type=dict[str, dict[str, Any]], default={}, help="Each method's own settings.")
        parser.add_argument("--floor", type=bool, default=True, help="Also train Supervised, if that is cheap.")
        parser.link_arguments("data.num_classes", "model.init_args.num_classes", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        config = ["--config", json.dumps(self.composed.config, default=str)] if self.composed.config else []
        self.config = parser.parse_args([*config, *self.composed.flags])
        _refuse_empty_values(self.config)
        require(0 <= (self.config.seed_everything or 0) < 2**32, "seed_everything must be from 0 to 2^32 - 1.")

    def _set_seed(self) -> None:
        pass

    def instantiate_classes(self) -> None:
        pass

    def whole_config(self) -> dict[str, Any]:
        """Valid from any folder. It names no run folder, so running it again makes a new one."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        del config["ckpt_path"], config["trainer"]["default_root_dir"]
        config["trainer"] = {key: value for key, value in config["trainer"].items() if value is not None}
        for section in ("model", "data"):
            config[section]["class_path"] = class_name(pkgutil.resolve_name(config[section]["class_path"]))
        data = config["data"].setdefault("init_args", {})
        paths = [key for key in PATH_SETTINGS if data.get(key) and (key, data[key]) != ("hierarchy", "folders")]
        data |= {key: str(absolute(data[key])) for key in paths}
        return config


class Command(Reading):
    model: Method
    datamodule: SplitDataModule

    def __init__(self, command: str, composed: Composed) -> None:
        super().__init__(command, composed)
        if command == "fit":
            self._fit()
        else:
            self._evaluate()

    def instantiate_classes(self) -> None:
        LightningCLI._set_seed(self)
        try:
            with weights_from_checkpoint() if self.composed.checkpoint else nullcontext():
                LightningCLI.instantiate_classes(self)
        except ValueError as error:
            raise _own_error(error) from None

    def instantiate_trainer(self, **kwargs: Any) -> L.Trainer:
        resumed = self.config.ckpt_path and folder_of(self.config.ckpt_path)
        folder = self.config.trainer.default_root_dir or resumed or new_folder(self.composed.name)
        try:
            return super().instantiate_trainer(default_root_dir=folder, **kwargs)
        except (MisconfigurationException, ValueError) as error:
            raise InputError(str(error)) from error

    def _fit(self) -> None:
        folder = run_folder(self.trainer)
        folder.config, folder.config_name = self.whole_config(), self.composed.preset
        if self.composed.checkpoint and self.model.network.frozen:  # it embeds the images before Lightning restores it
            saving.restore(self.model, self.composed.checkpoint, self.config.ckpt_path)
        self.composed = self.composed._replace(checkpoint=None)
        folder.test_follows = True
        try:
            self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=self.config.ckpt_path)
            if self.config.floor and folder.claimed and is_cheap(self.model):
                say("Training the floor, the same network without the pool, for comparison.")
                folder.floor_accuracy = floor_accuracy(self.model)
            if len(self.datamodule.test_dataloader()):
                self.trainer.test(self.model, datamodule=self.datamodule, verbose=False)
        finally:
            folder.close()

    def _evaluate(self) -> None:
        assert self.composed.checkpoint is not None
        saving.restore(self.model, self.composed.checkpoint, self.config.ckpt_path)
        evaluate = self.trainer.test if self.command == "test" else self.trainer.validate
        results = evaluate(self.model, datamodule=self.datamodule, verbose=False)
        require(bool(results), f"The data has no images to {self.command} on.")


def _own_error(error: ValueError) -> BaseException:
    """jsonargparse wraps a constructor's error in a long one of its own."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__ or cause.__context__
    return cause or error


def _refuse_empty_values(config: Any) -> None:
    """jsonargparse lets null through for any type."""
    sections = {"trainer": (config.trainer, [make_trainer])}
    for name in ("model", "data"):
        sections[name] = config[name].init_args, pkgutil.resolve_name(config[name].class_path).__mro__[:-1]
    for section, (values, functions) in sections.items():
        for function in functions:
            for name, parameter in inspect.signature(function).parameters.items():
                optional = parameter.default in (None, parameter.empty)
                require(optional or values.get(name, 0) is not None, f"{section}.{name} needs a value.")
