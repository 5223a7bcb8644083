"""Li, Qi, Shi and Gao, "IOMatch: Simplifying Open-Set Semi-Supervised Learning with Joint Inliers and Outliers
Utilization", ICCV 2023.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.callbacks.alignment import DistributionAlignment
from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.losses.one_vs_all import one_vs_all_loss
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import OneVsAll, perceptron
from ssl_mismatch.networks.network import Network

EMBEDDING_SIZE = 128


class IOMatch(Method):
    """The classifier and a one-vs-all head together make targets for a head with one more class, "unknown".

    Args:
        threshold: The confidence that a closed-set target needs.
        open_threshold: The confidence that an open-set target needs.
        warmup: The share of the run before the open-set head is trained.
        distribution_alignment: Push pseudo-labels towards equal classes. Wrong if the pool lacks some.
    """

    pool_views = ("weak", "strong")

    def __init__(
        self,
        num_classes: int,
        threshold: float = 0.95,
        open_threshold: float = 0.5,
        warmup: float = 0.004,
        distribution_alignment: bool = False,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.open_threshold, self.warmup = open_threshold, warmup
        self.network.heads["projector"] = perceptron(self.network.width, self.network.width, EMBEDDING_SIZE)
        self.network.heads["one_vs_all"] = OneVsAll(EMBEDDING_SIZE, num_classes)
        self.network.heads["open_set"] = nn.Linear(EMBEDDING_SIZE, num_classes + 1)
        self.alignment = DistributionAlignment(num_classes, batches=128) if distribution_alignment else nn.Identity()
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        classifier, heads = self.network.classifier, self.network.heads
        with torch.no_grad():
            weak = self.network.embed(batch.pool[0])
            closed = self.alignment(classifier(weak).softmax(1))
            outside, inside = heads["one_vs_all"](heads["projector"](weak)).exp().unbind(1)
        labeled, strong = self.network.embed_together(batch.labeled, batch.pool[1])

        unknown = (closed * outside).sum(1)
        opened = torch.cat([closed * inside, unknown[:, None]], dim=1)
        inlier_mask = self.confident.mask(closed) * (unknown < 0.5)
        open_mask = (opened.amax(1) >= self.open_threshold) * self.ramp(0, start=self.warmup)
        self.note_pool(batch, closed.argmax(1), inlier_mask)
        return {
            "supervised": F.cross_entropy(classifier(labeled), batch.labels),
            "one_vs_all": one_vs_all_loss(heads["one_vs_all"](heads["projector"](labeled)), batch.labels),
            "unlabeled": weighted_cross_entropy(classifier(strong), closed, inlier_mask),
            "open_set": weighted_cross_entropy(heads["open_set"](heads["projector"](strong)), opened, open_mask),
        }

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        """The open-set head's probability of "unknown"."""
        return network.heads["open_set"](network.heads["projector"](features)).softmax(1)[:, -1]
