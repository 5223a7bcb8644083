import json
import os
from pathlib import Path

import lightning as L
import numpy as np
import torch
from PIL import Image
from torch import nn

import ssl_mismatch
from ssl_mismatch import MismatchDataModule, make_trainer, methods
from ssl_mismatch.cli import main

METHODS = list(methods.__all__)
COLORS = {
    "red": (220, 40, 40),
    "green": (40, 220, 40),
    "blue": (40, 40, 220),
    "yellow": (220, 220, 40),
    "white": (230, 230, 230),
}
TOY_SPLIT = {
    "known": ["red", "green", "blue"],
    "shared": ["green", "blue"],
    "unknown": ["yellow", "noise"],
    "labels_per_class": 6,
    "pool_per_class": 15,
    "validation_per_class": 3,
    "batch_size": 8,
}


def toy_images(name, count, seed=0, size=16):
    """(count, size, size, 3): a color with noise on it, or noise alone."""
    random = np.random.default_rng([seed, len(name), ord(name[0])])
    if name == "noise":
        return random.integers(0, 256, (count, size, size, 3), dtype=np.uint8)
    return (COLORS[name] + random.normal(0, 12, (count, size, size, 3))).clip(0, 255).astype(np.uint8)


def write_toy_data(path):
    arrays, names = {}, [*COLORS, "noise"]
    for seed, (part, count) in enumerate({"train": 30, "test": 7}.items()):
        arrays[f"x_{part}"] = np.concatenate([toy_images(name, count, seed) for name in names])
        arrays[f"y_{part}"] = np.repeat(names, count)
    np.savez(path, **arrays)
    return path


def write_images(folder, images, suffix="png", prefix=""):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{prefix}{number}.{suffix}")
    return folder


def write_class_folders(root, counts, seed=0, size=16):
    for name, count in counts.items():
        write_images(Path(root, name), toy_images(name, count, seed, size))
    return Path(root)


class TinyEncoder(nn.Module):
    """As users write them: with dropout, and a .view() that needs contiguous maps."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.dropout = nn.Dropout(0.1)

    def forward(self, images):
        return self.dropout(self.layers(images).view(len(images), -1))


def toy_data(root, **changes):
    return MismatchDataModule(root=root, **TOY_SPLIT | changes)


def toy_flags(root, steps=6):
    flags = ["--model.backbone", "small_cnn", "--data.root", root, "--trainer.max_steps", steps]
    flags += ["--trainer.enable_report=false", "--floor=false"]
    return flags + [f"--data.{key}={json.dumps(value)}" for key, value in TOY_SPLIT.items()]


def build(method, data, **arguments):
    L.seed_everything(0, verbose=False)
    kind = getattr(ssl_mismatch, method) if isinstance(method, str) else method
    return kind(data.num_classes, **{"backbone": "small_cnn"} | arguments)


def quiet_trainer(steps, folder="run", **arguments):
    defaults = {"accelerator": "cpu", "precision": "32-true", "logger": False}
    defaults |= {"enable_progress_bar": False, "enable_report": False}
    return make_trainer(steps, folder, **defaults | arguments)


def train(method, data, steps, folder="run", ckpt_path=None, model_arguments=None, **arguments):
    model = build(method, data, **model_arguments or {})
    trainer = quiet_trainer(steps, folder, **arguments)
    trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
    return model, trainer


def lightning(*arguments):
    """Run the command in this process, and return its exit status."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code or 0
    return 0


def summary(folder="run"):
    return json.loads(Path(folder, "summary.json").read_text())


def differences(first, second):
    """The names of the tensors in which two state dicts differ."""
    assert first.keys() == second.keys()
    return [name for name in first if not torch.equal(first[name], second[name])]


class SignalAt(L.Callback):
    """Send this process a real signal in the middle of a step."""

    def __init__(self, step, number=15, rank=0):
        self.step, self.number, self.rank = step, number, rank

    def on_before_backward(self, trainer, module, loss):
        if trainer.global_step + 1 == self.step and trainer.global_rank == self.rank:
            self.rank = None
            os.kill(os.getpid(), self.number)
