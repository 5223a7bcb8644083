"""Build an encoder by name: one of ours, any timm model, or the user's own."""

import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from ssl_mismatch.data.decoding import Framing
from ssl_mismatch.messages import InputError, require, unknown_name
from ssl_mismatch.networks.convolutional import SmallCNN, WideResNet

WIDE_RESNET = r"wrn_(\d{1,6})_(\d{1,6})"
DEFAULT_PRETRAINED = "vit_small_patch14_dinov2.lvd142m"
LARGEST_DEFAULT_INPUT = 224  # DINOv2's own 518 px would cost seven times as much

_fetch_weights = ContextVar("fetch_weights", default=True)


@dataclass(frozen=True)
class Backbone:
    encoder: nn.Module
    framing: Framing | None = None  # None: any size will do
    normalization: tuple[list[float], list[float]] | None = None  # None: by the labeled images
    pretrained: bool = False
    users_own: bool = False


def is_named_backbone(backbone: object) -> bool:
    """Whether it is one of ours or timm's, and so can be built without running anyone's code."""
    if not isinstance(backbone, str) or ":" in backbone:
        return False
    if backbone == "small_cnn" or re.fullmatch(WIDE_RESNET, backbone):
        return True
    import timm

    name = backbone.removeprefix("timm/")
    return timm.is_model(name) and ("." not in name or name in timm.list_pretrained())


@contextmanager
def weights_from_checkpoint() -> Iterator[None]:
    """Inside the block no pretrained weights are fetched, as a checkpoint is about to supply them."""
    token = _fetch_weights.set(False)
    try:
        yield
    finally:
        _fetch_weights.reset(token)


def build_backbone(backbone: str | nn.Module, pretrained: bool | str, input_size: int | None) -> Backbone:
    require(input_size is None or 8 <= input_size <= 4096, "input_size must be from 8 to 4096.")
    framing = Framing(input_size) if input_size else None
    if not isinstance(backbone, str) or ":" in backbone:
        encoder = _import_encoder(backbone) if isinstance(backbone, str) else backbone
        card = getattr(encoder, "pretrained_cfg", {})
        normalization = (list(card["mean"]), list(card["std"])) if "mean" in card else None
        return Backbone(encoder, framing, normalization, users_own=True)
    if backbone == "small_cnn":
        return Backbone(SmallCNN(), framing)
    if shape := re.fullmatch(WIDE_RESNET, backbone):
        return Backbone(WideResNet(int(shape[1]), int(shape[2])), framing)
    return _timm_backbone(backbone, pretrained, input_size)


def _import_encoder(path: str) -> nn.Module:
    try:
        encoder = pkgutil.resolve_name(path)()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"Could not build '{path}' ({error}). Name a module:Class that needs no arguments.") from error
    require(isinstance(encoder, nn.Module), f"The backbone '{path}' must return a torch.nn.Module.")
    return encoder


def _timm_backbone(name: str, pretrained: bool | str, input_size: int | None) -> Backbone:
    import timm

    name = name.removeprefix("timm/")
    if not is_named_backbone(name):
        raise unknown_name("backbone", name, ["small_cnn", "wrn_28_2", *timm.list_models(), *timm.list_pretrained()])
    card = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    size = input_size or card.input_size[-1]
    options: dict[str, Any] = {}
    if card.fixed_input_size:
        size = input_size or min(size, LARGEST_DEFAULT_INPUT)
        options |= {"img_size": size} if size != card.input_size[-1] else {}
    fetch = bool(pretrained) and _fetch_weights.get()
    if fetch and not isinstance(pretrained, bool):
        require(Path(pretrained).is_file(), f"The weights file {pretrained} does not exist.")
        options["pretrained_cfg_overlay"] = {"file": str(pretrained), "custom_load": False}
    try:
        encoder = timm.create_model(name, pretrained=fetch, num_classes=0, **options)
    except Exception as error:  # the hub client, safetensors and torch each raise their own kinds
        raise InputError(
            f"Could not load {name}: {str(error).strip().partition(chr(10))[0]} Check the connection, give a "
            "weights file as --model.pretrained FILE, or train from scratch with --model.pretrained false."
        ) from error
    if not pretrained:
        return Backbone(encoder, Framing(size) if input_size or card.fixed_input_size else None)
    framing = Framing(size, crop_share=min(card.crop_pct or 1.0, 1.0), interpolation=card.interpolation)
    return Backbone(encoder, framing, (list(card.mean), list(card.std)), pretrained=True)
