"""The views that methods ask for by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ssl_mismatch.augment import operations as op
from ssl_mismatch.augment.randaugment import Operation, apply_by_choice, randaugment_
from ssl_mismatch.devices import send

ViewName = Literal["weak", "strong", "color", "flipped"]
JITTERS: list[tuple[Operation, float, float]] = [
    (op.brightness, 0.6, 1.4),
    (op.contrast, 0.6, 1.4),
    (op.color, 0.6, 1.4),
    (op.hue, -0.1, 0.1),
]


def _uniform(count: int, low: float, high: float) -> Tensor:
    return torch.empty(count).uniform_(low, high)


def _apply_by_chance(images: Tensor, chance: float, operation: Callable[[Tensor], Tensor]) -> None:
    spared = torch.rand(len(images)) >= chance
    apply_by_choice(images, spared.long(), [lambda some, _: operation(some)], spared)


def mixing_shares(count: int, alpha: float) -> Tensor:
    """MixUp's shares, from 0.5 to 1, so that a blend stays nearer to its own image than to the partner."""
    shares = torch.distributions.Beta(alpha, alpha, validate_args=False).sample((count,))
    return torch.maximum(shares, 1 - shares)


@dataclass(frozen=True)
class Views:
    """Square uint8 images in, new ones out. Draws come from PyTorch's default CPU generator."""

    flip: bool = True

    def make(self, name: ViewName, images: Tensor) -> Tensor:
        return {"weak": self.weak, "strong": self.strong, "color": self.color, "flipped": self.flipped}[name](images)

    def labeled(self, images: Tensor, strong_share: float) -> Tensor:
        """Weak views, of which a share go on to be strong ones."""
        views = self.weak(images)
        _apply_by_chance(views, strong_share, self._distort)
        return views

    def flipped(self, images: Tensor) -> Tensor:
        return self._shift_and_flip(images, reach=0)

    def weak(self, images: Tensor) -> Tensor:
        """A shift of up to an eighth of the side, with reflected borders, and a flip."""
        return self._shift_and_flip(images, reach=images.shape[-1] // 8)

    def strong(self, images: Tensor) -> Tensor:
        """A weak view, RandAugment, and Cutout of half the side."""
        return self._distort(self.weak(images))

    def color(self, images: Tensor) -> Tensor:
        """SimCLR's view: a resized crop, a flip, color jitter in a random order, and sometimes gray."""
        count = len(images)
        views = op.affine(images, send(self._crops(count), images.device), "bilinear", "border")
        amounts = torch.stack([_uniform(count, low, high) for _, low, high in JITTERS])
        spared = torch.rand(count) >= 0.8
        for choice in torch.rand(len(JITTERS), count).argsort(0):
            amount = amounts.gather(0, choice[None])[0]
            apply_by_choice(views, choice.masked_fill(spared, len(JITTERS)), [jitter for jitter, *_ in JITTERS], amount)
        _apply_by_chance(views, 0.2, op.grayscale)
        return views

    def _mirrored(self, count: int) -> Tensor:
        return torch.rand(count) < (0.5 if self.flip else 0)

    def _shift_and_flip(self, images: Tensor, reach: int) -> Tensor:
        shifts = send(torch.randint(-reach, reach + 1, (2, len(images))), images.device)
        return op.shift_and_flip(images, shifts, send(self._mirrored(len(images)), images.device), reach)

    def _distort(self, images: Tensor) -> Tensor:
        size = images.shape[-1]
        corners = (torch.randint(size, (len(images), 2)) - size // 4).clamp(min=0)
        return op.cutout(randaugment_(images), send(corners, images.device), size // 2)

    def _crops(self, count: int) -> Tensor:
        area = _uniform(count, 0.2, 1)
        aspect = _uniform(count, math.log(3 / 4), math.log(4 / 3)).exp()
        width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
        x, y = (1 - width) * _uniform(count, -1, 1), (1 - height) * _uniform(count, -1, 1)
        width, zero = torch.where(self._mirrored(count), -width, width), torch.zeros(count)
        return torch.stack([width, zero, x, zero, height, y], dim=1).view(-1, 2, 3)
