"""An encoder with a classifier and any further heads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ssl_mismatch.messages import InputError, require
from ssl_mismatch.networks.backbones import Backbone

PRETRAINED_FEATURE_LENGTH = 6  # at one fixed length, one learning rate and decay suit any encoder
CPU_SLICE_PIXELS = 8 * 224 * 224
AUTOCAST_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Network(nn.Module):
    """Takes gray or RGB images on a scale of 0 to 255, (N, C, H, W), or a frozen encoder's own features, (N, D).

    Only the encoder runs in reduced precision. Features, heads and so every loss are float32.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, num_classes: int, finetune: bool) -> None:
        super().__init__()
        self.encoder, self.framing = backbone.encoder, backbone.framing
        self.pretrained = backbone.pretrained or (backbone.users_own and finetune)
        self.own_normalization = backbone.normalization is not None
        # A stranger's forward may call .view(), which fails on channels-last maps.
        self.memory_format = torch.contiguous_format if backbone.users_own else torch.channels_last
        self.encoder_dtype: torch.dtype | None = None
        if not backbone.users_own:
            self.encoder.to(memory_format=torch.channels_last)
        if finetune or backbone.pretrained:
            self.encoder.requires_grad_(finetune)
        self.frozen = not any(parameter.requires_grad for parameter in self.encoder.parameters())
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("std", torch.ones(3, 1, 1))
        self.normalize_by(*(backbone.normalization or ([0.0], [1.0])))
        self.width = self._measure_width()
        classifier = nn.Linear(self.width, num_classes)
        # A random classifier's first gradients would undo a pretrained encoder.
        nn.init.xavier_normal_(classifier.weight, gain=0 if self.pretrained else 1)
        nn.init.zeros_(classifier.bias)
        self.classifier: nn.Module = classifier
        self.heads = nn.ModuleDict()

    @property
    def cacheable(self) -> bool:
        """Whether an image's embedding depends on neither training nor the other images."""
        return self.frozen and self.own_normalization

    def normalize_by(self, mean: list[float], std: list[float]) -> None:
        self.mean.copy_(255 * torch.tensor(mean).view(-1, 1, 1))
        self.std.copy_(255 * torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.embed(images))

    def embed(self, images: Tensor) -> Tensor:
        if images.ndim == 2:
            features = images
        elif self.encoder.training or not images.is_cpu or torch.compiler.is_compiling():
            features = self._encode(images)
        else:  # slices stay in the CPU's cache, which makes a ViT half again as fast
            size = self.framing.size if self.framing else images.shape[-1]
            features = torch.cat([self._encode(part) for part in images.split(max(1, CPU_SLICE_PIXELS // size**2))])
        return F.normalize(features, dim=1) * PRETRAINED_FEATURE_LENGTH if self.frozen or self.pretrained else features

    def embed_together(self, *views: Tensor) -> tuple[Tensor, ...]:
        return together(self.embed, *views)

    def classify_together(self, *views: Tensor) -> tuple[Tensor, ...]:
        return together(self, *views)

    @contextmanager
    def encoder_precision(self, dtype: torch.dtype | None) -> Iterator[None]:
        before, self.encoder_dtype = self.encoder_dtype, dtype
        try:
            yield
        finally:
            self.encoder_dtype = before

    @contextmanager
    def frozen_statistics(self) -> Iterator[None]:
        """BatchNorm still normalizes by the batch, but its running statistics learn nothing from it."""
        layers = [layer for layer in self.modules() if isinstance(layer, _BatchNorm) and layer.training]
        tracking = [layer for layer in layers if layer.track_running_stats]
        for layer in tracking:
            layer.track_running_stats = False
        try:
            yield
        finally:
            for layer in tracking:
                layer.track_running_stats = True

    def std_of(self, images: Tensor) -> Tensor:
        """The pixel values that make one unit of these images' channels, once they are normalized."""
        return self.std[: images.shape[1]]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def _encode(self, images: Tensor) -> Tensor:
        pixels = images.float()
        if self.framing and pixels.shape[-1] != self.framing.size:
            size, shrinking = self.framing.size, pixels.shape[-1] > self.framing.size
            pixels = F.interpolate(pixels, (size, size), mode="bicubic", antialias=shrinking).clamp(0, 255)
        pixels = ((pixels - self.mean) / self.std).contiguous(memory_format=self.memory_format)
        if self.encoder_dtype is None:
            return self.encoder(pixels).flatten(1).float()
        # With its cache, autocast would reuse weights from a pass without gradient in one that needs it.
        with torch.autocast(pixels.device.type, self.encoder_dtype, cache_enabled=False):
            return self.encoder(pixels).flatten(1).float()

    def _measure_width(self) -> int:
        size = self.framing.size if self.framing else 64
        try:
            with evaluating(self.encoder):
                self.to(next(self.encoder.parameters(), self.mean).device)
                width = self._encode(self.mean.new_zeros(2, 3, size, size)).shape[1]
        except (RuntimeError, AttributeError, AssertionError) as error:
            raise InputError(
                f"The backbone must map (N, 3, {size}, {size}) images to a tensor of features ({error}). "
                "If it needs another size, give it as input_size."
            ) from error
        require(width > 0, "The backbone returns no features.")
        return width


@contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    was_training = module.training
    module.train(training)
    try:
        yield
    finally:
        module.train(was_training)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradient, for the length of the block."""
    with in_mode(module, training=False), torch.no_grad():
        yield


def together(function: Callable[[Tensor], Tensor], *parts: Tensor) -> tuple[Tensor, ...]:
    """One pass, so that the parts share BatchNorm's statistics."""
    return function(torch.cat(parts)).split([len(part) for part in parts])
