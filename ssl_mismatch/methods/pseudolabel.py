"""Lee, "Pseudo-Label: The Simple and Efficient Semi-Supervised Learning Method for Deep Neural Networks", 2013,
with the threshold that Oliver et al. (2018) gave it.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.methods.base import Batch, Method


class PseudoLabel(Method):
    """A confident prediction is its own label.

    Args:
        threshold: The confidence that a pseudo-label needs.
        unlabeled_weight: The weight of the pool's loss.
        ramp_up: The share of the run over which that weight rises from 0.
    """

    pool_views = ("weak",)

    def __init__(
        self,
        num_classes: int,
        threshold: float = 0.95,
        unlabeled_weight: float = 1.0,
        ramp_up: float = 0.4,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.unlabeled_weight, self.ramp_up = unlabeled_weight, ramp_up
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        labeled, weak = self.network.classify_together(batch.labeled, *batch.pool)
        pseudo_labels, mask = weak.argmax(1), self.confident.mask(weak.softmax(1))
        self.note_pool(batch, pseudo_labels, mask)
        weight = self.unlabeled_weight * self.ramp(self.ramp_up)
        return {
            "supervised": F.cross_entropy(labeled, batch.labels),
            "unlabeled": weight * weighted_cross_entropy(weak, pseudo_labels, mask),
        }
