"""Wang et al., "FreeMatch: Self-adaptive Thresholding for Semi-supervised Learning", ICLR 2023."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.memories import RunningMean
from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, SelfAdaptiveThreshold
from ssl_mismatch.devices import gather
from ssl_mismatch.losses.pseudo_label import class_shares, mean_of_selected, weighted_cross_entropy
from ssl_mismatch.methods.base import Batch, Method


class FreeMatch(Method):
    """FixMatch with thresholds that follow the model's confidence, and a term against lopsided predictions.

    Args:
        fairness_weight: The weight of that term.
        decay: The largest decay of the running means.
    """

    pool_views = ("weak", "strong")

    def __init__(self, num_classes: int, fairness_weight: float = 0.001, decay: float = 0.999, **recipe: Any) -> None:
        super().__init__(num_classes, **recipe)
        self.fairness_weight = fairness_weight
        self.confident = AdaptiveThresholdCallback(SelfAdaptiveThreshold(num_classes, decay))
        self.histogram = RunningMean(torch.full((num_classes,), 1 / num_classes), decay)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            probabilities = self.network(batch.pool[0]).softmax(1)
        labeled, strong = self.network.classify_together(batch.labeled, batch.pool[1])
        self.confident.update(probabilities)
        thresholds = self.confident.thresholds()
        pseudo_labels, mask = probabilities.argmax(1), self.confident.mask(probabilities, thresholds)
        self.note_pool(batch, pseudo_labels, mask)
        self.note("threshold", thresholds)

        all_labels = gather(pseudo_labels)
        histogram = self.histogram.update(
            class_shares(all_labels, torch.ones_like(all_labels).float(), self.num_classes)
        )
        expected = _per_prediction(self.confident.policy.get_buffer("probabilities.value"), histogram)
        selected = _per_prediction(
            mean_of_selected(strong.softmax(1), mask), class_shares(strong.argmax(1), mask, self.num_classes)
        )
        return {
            "supervised": F.cross_entropy(labeled, batch.labels),
            "unlabeled": weighted_cross_entropy(strong, pseudo_labels, mask),
            "fairness": self.fairness_weight * mask.any() * (expected * (selected + 1e-12).log()).sum(),
        }


def _per_prediction(probabilities: Tensor, shares: Tensor) -> Tensor:
    """Each class's mean probability over its share of the predictions, normalized. 1 / 0 counts as 0."""
    return F.normalize(probabilities * torch.where(shares > 1e-12, 1 / shares, 0), p=1, dim=0)
