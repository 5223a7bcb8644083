"""Sohn et al., "FixMatch: Simplifying Semi-Supervised Learning with Consistency and Confidence", 2020.

Departure: the weak view has its own pass without gradient, so BatchNorm sees it apart from the others.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.methods.base import Batch, Method


class FixMatch(Method):
    """A confident prediction on the weak view is the label of the strong view.

    Args:
        threshold: The confidence that a pseudo-label needs (τ).
        unlabeled_weight: The weight of the pool's loss (λ).
    """

    pool_views = ("weak", "strong")
    traceable = True

    def __init__(self, num_classes: int, threshold: float = 0.95, unlabeled_weight: float = 1.0, **recipe: Any) -> None:
        super().__init__(num_classes, **recipe)
        self.threshold, self.unlabeled_weight = threshold, unlabeled_weight
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        weak, strong = batch.pool
        with torch.no_grad():
            probabilities = self.network(weak).softmax(1)
        labeled_logits, strong_logits = self.network.classify_together(batch.labeled, strong)

        thresholds = self.confident.thresholds()
        pseudo_labels, mask = probabilities.argmax(1), self.confident.mask(probabilities, thresholds)
        self.note_pool(batch, pseudo_labels, mask)
        self.note("threshold", thresholds)
        self.confident.update(probabilities, batch.pool_indices)
        return {
            "supervised": F.cross_entropy(labeled_logits, batch.labels),
            "unlabeled": self.unlabeled_weight * weighted_cross_entropy(strong_logits, pseudo_labels, mask),
        }
