"""Chen et al., "SoftMatch: Addressing the Quantity-Quality Trade-off in Semi-supervised Learning", ICLR 2023,
as in the authors' code.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.memories import RunningMean
from ssl_mismatch.devices import gather
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.methods.base import Batch, Method


class SoftMatch(Method):
    """FixMatch where a pseudo-label's weight falls along a Gaussian as its confidence drops under the mean.

    Args:
        steepness: The Gaussian's deviation is that of the confidences over this (n).
        decay: The largest decay of the running means.
        distribution_alignment: Judge confidence after pushing towards equal classes, as published.
    """

    pool_views = ("weak", "strong")

    def __init__(
        self,
        num_classes: int,
        steepness: float = 2.0,
        decay: float = 0.999,
        distribution_alignment: bool = True,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.steepness, self.distribution_alignment = steepness, distribution_alignment
        self.class_means = RunningMean(torch.full((num_classes,), 1 / num_classes), decay)
        self.mean, self.variance = RunningMean(torch.tensor(1 / num_classes), decay), RunningMean(torch.ones(()), decay)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            probabilities = self.network(batch.pool[0]).softmax(1)
        labeled, strong = self.network.classify_together(batch.labeled, batch.pool[1])

        aligned = probabilities
        if self.distribution_alignment:
            aligned = F.normalize(probabilities / (self.class_means.update(gather(probabilities).mean(0)) + 1e-6), p=1)
        confidence = aligned.amax(1)
        of_all_ranks = gather(confidence)
        mean, variance = self.mean.update(of_all_ranks.mean()), self.variance.update(of_all_ranks.var())
        shortfall = self.steepness * (confidence - mean).clamp(max=0)
        pseudo_labels, weights = probabilities.argmax(1), torch.exp(-(shortfall**2) / (2 * variance + 1e-12))
        self.note_pool(batch, pseudo_labels, weights)
        self.note("threshold", mean)
        return {
            "supervised": F.cross_entropy(labeled, batch.labels),
            "unlabeled": weighted_cross_entropy(strong, pseudo_labels, weights),
        }
