"""Saito, Kim and Saenko, "OpenMatch: Open-set Consistency Regularization for Semi-supervised Learning
with Outliers", NeurIPS 2021. Where the authors' code differs from the paper, this follows the code.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.pool_filter import PoolFilter
from ssl_mismatch.callbacks.state import total_steps
from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.losses.one_vs_all import (
    one_vs_all_entropy,
    one_vs_all_loss,
    outside_predicted_class,
    soft_consistency_loss,
)
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import OneVsAll
from ssl_mismatch.networks.network import Network


class OpenMatch(Method):
    """A one-vs-all head finds the pool's inliers, and FixMatch trains on those alone.

    Args:
        entropy_weight: The weight of the one-vs-all head's entropy on the pool.
        consistency_weight: The weight of its agreement between two weak views.
        threshold: The confidence that an inlier's pseudo-label needs.
        filter_start: The share of the run after which inliers are first chosen.
        filter_interval: Steps until they are chosen anew. By default a tenth of the run, and 1,024 at most.
    """

    pool_views = ("weak", "weak")
    traceable = True

    def __init__(
        self,
        num_classes: int,
        entropy_weight: float = 0.1,
        consistency_weight: float = 0.5,
        threshold: float = 0.0,
        filter_start: float = 0.1,
        filter_interval: int | None = None,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(filter_interval is None or filter_interval >= 1, "filter_interval must be 1 or more.")
        self.entropy_weight, self.consistency_weight = entropy_weight, consistency_weight
        self.filter_start, self.filter_interval = filter_start, filter_interval
        self.network.heads["one_vs_all"] = OneVsAll(self.network.width, num_classes)
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))
        self.inliers = PoolFilter()

    def prepare(self, info: DataInfo) -> None:
        self.inliers.reset(info.pool_size)

    def before_step(self) -> None:
        if self.is_due(self.filter_start, self.filter_interval, share=min(0.1, 1024 / total_steps(self.trainer))):
            self.inliers.update(self.score_pool() <= 0.5)

    def make_views(self, raw: RawBatch) -> Batch:
        """Add a flip-only view of the labeled images, and a weak and a strong view of a batch of inliers."""
        batch = super().make_views(raw)
        inliers, indices = self.inliers.draw(self.data.split.pool, len(raw.pool))
        return Batch(
            torch.cat([batch.labeled, self.views.flipped(raw.labeled)]),
            batch.labels.repeat(2),
            (*batch.pool, self.views.weak(inliers), self.views.strong(inliers)),
            indices,
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        first_view, second_view, inlier_weak, inlier_strong = batch.pool
        labeled, first, second, strong = self.network.embed_together(
            batch.labeled, first_view, second_view, inlier_strong
        )
        with torch.no_grad():
            probabilities = self.network(inlier_weak).softmax(1)
        pseudo_labels = probabilities.argmax(1)
        mask = self.confident.mask(probabilities) * self.inliers.kept[batch.pool_indices]
        self.note_pool(batch, pseudo_labels, mask)
        self.note("pool/share_kept", self.inliers.kept.float().mean())

        one_vs_all = self.network.heads["one_vs_all"]
        first, second = one_vs_all(first), one_vs_all(second)
        return {
            "supervised": F.cross_entropy(self.network.classifier(labeled), batch.labels),
            "one_vs_all": one_vs_all_loss(one_vs_all(labeled), batch.labels),
            "entropy": self.entropy_weight * one_vs_all_entropy(torch.cat([first, second])),
            "consistency": self.consistency_weight * soft_consistency_loss(first, second),
            "unlabeled": weighted_cross_entropy(self.network.classifier(strong), pseudo_labels, mask),
        }

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        return outside_predicted_class(network.heads["one_vs_all"](features), network.classifier(features))
