"""Laine and Aila, "Temporal Ensembling for Semi-Supervised Learning", ICLR 2017.

Departure: the target carries no gradient and the loss covers the pool alone, as in Oliver et al. (2018).
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.losses.consistency import squared_error
from ssl_mismatch.methods.base import Batch, Method


class PiModel(Method):
    """Two weak views of a pool image should get the same probabilities.

    Args:
        unlabeled_weight: The weight of their squared difference, a mean over classes.
        ramp_up: The share of the run over which that weight rises from 0.
    """

    pool_views = ("weak", "weak")

    def __init__(self, num_classes: int, unlabeled_weight: float = 10.0, ramp_up: float = 0.4, **recipe: Any) -> None:
        super().__init__(num_classes, **recipe)
        self.unlabeled_weight, self.ramp_up = unlabeled_weight, ramp_up

    def target_logits(self, images: Tensor) -> Tensor:
        return self.network(images)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        first, second = batch.pool
        with torch.no_grad():
            target = self.target_logits(first)
        labeled, logits = self.network.classify_together(batch.labeled, second)
        self.note_pool(batch, target.argmax(1))
        return {
            "supervised": F.cross_entropy(labeled, batch.labels),
            "consistency": self.unlabeled_weight * self.ramp(self.ramp_up) * squared_error(logits, target).mean(),
        }
