"""Miyato et al., "Virtual Adversarial Training: A Regularization Method for Supervised and Semi-Supervised
Learning", IEEE TPAMI, 2019.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send
from ssl_mismatch.losses.consistency import divergence, entropy
from ssl_mismatch.methods.base import Batch, Method

CIFAR_VALUES = 3 * 32 * 32


class VAT(Method):
    """A prediction should survive the small change to the image that disturbs it most.

    Args:
        epsilon: The length of that change to a normalized 32 px color image. Others get as much for each value.
        xi: The length of the probe that finds its direction, likewise.
        unlabeled_weight: The weight of the divergence that the change causes.
        entropy_weight: The weight of the predictions' entropy on the pool.
        ramp_up: The share of the run over which unlabeled_weight rises from 0.
    """

    pool_views = ("weak",)

    def __init__(
        self,
        num_classes: int,
        epsilon: float = 6.0,
        xi: float = 0.01,
        unlabeled_weight: float = 1.0,
        entropy_weight: float = 0.06,
        ramp_up: float = 0.4,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.epsilon, self.xi, self.ramp_up = epsilon, xi, ramp_up
        self.unlabeled_weight, self.entropy_weight = unlabeled_weight, entropy_weight

    def make_views(self, raw: RawBatch) -> Batch:
        return super().make_views(raw)._replace(extra=(send(torch.randn(raw.pool.shape), self.device),))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        (images,), (noise,) = batch.pool, batch.extra
        labeled, logits = self.network.classify_together(batch.labeled, images)
        with self.network.frozen_statistics():
            with self.network.encoder_precision(None):  # half precision would round the probe away
                with torch.no_grad():
                    target = self.network(images)
                probe = self._with_length(noise, self.xi).requires_grad_()
                (direction,) = torch.autograd.grad(divergence(self.network(images + probe), target).sum(), probe)
            disturbed = self.network(images + self._with_length(direction * self.network.std_of(images), self.epsilon))
        self.note_pool(batch, target.argmax(1))
        return {
            "supervised": F.cross_entropy(labeled, batch.labels),
            "adversarial": self.unlabeled_weight * self.ramp(self.ramp_up) * divergence(disturbed, target).mean(),
            "entropy": self.entropy_weight * entropy(logits).mean(),
        }

    def _with_length(self, direction: Tensor, length: float) -> Tensor:
        """A change to normalized images, in pixel values."""
        flat = direction.flatten(1)
        unit = F.normalize(F.normalize(flat, p=torch.inf, eps=1e-30))  # a tiny gradient's squares would underflow
        return (
            length * (flat.shape[1] / CIFAR_VALUES) ** 0.5 * unit.view(direction.shape) * self.network.std_of(direction)
        )
