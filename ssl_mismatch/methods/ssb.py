"""Fan, Kukleva, Dai and Schiele, "SSB: Simple but Strong Baseline for Boosting Performance of Open-Set
Semi-Supervised Learning", ICCV 2023, as in the authors' code.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.losses.one_vs_all import one_vs_all_entropy, outside_predicted_class, soft_consistency_loss
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch
from ssl_mismatch.methods.fixmatch import FixMatch
from ssl_mismatch.networks.heads import OneVsAll, perceptron
from ssl_mismatch.networks.network import Network


class SSB(FixMatch):
    """FixMatch on the whole pool, outliers included. Late in the run a separate head learns to detect them.

    Args:
        detector_start: The share of the run after which the detector is trained too.
        hidden_size: The width of the two hidden layers that each head has to itself.
        negative_threshold: A pool image is a negative of each class that it is inside with at most this probability.
        entropy_weight: The weight of the detector's entropy on the pool.
        consistency_weight: The weight of its agreement between two views.
    """

    def __init__(
        self,
        num_classes: int,
        detector_start: float = 0.93,
        hidden_size: int = 1024,
        negative_threshold: float = 0.01,
        entropy_weight: float = 0.1,
        consistency_weight: float = 0.5,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(hidden_size >= 1, f"hidden_size must be 1 or more, not {hidden_size}.")
        self.detector_start, self.negative_threshold = detector_start, negative_threshold
        self.entropy_weight, self.consistency_weight = entropy_weight, consistency_weight
        widths = self.network.width, hidden_size, hidden_size
        self.network.classifier = perceptron(*widths, num_classes)
        self.network.heads["detector"] = nn.Sequential(
            perceptron(*widths), nn.ReLU(), OneVsAll(hidden_size, num_classes)
        )

    def make_views(self, raw: RawBatch) -> Batch:
        batch = super().make_views(raw)
        if self.steps_since(self.detector_start) < 0:
            return batch
        strong = self.views.strong(torch.cat([raw.labeled] * 2))
        return batch._replace(extra=(self.views.flipped(raw.labeled), strong, self.views.flipped(raw.pool)))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if not batch.extra:
            return super().losses(batch)
        classifier, detector = self.network.classifier, self.network.heads["detector"]
        labeled, labeled_flipped, labeled_strong, flipped, weak, strong = self.network.embed_together(
            batch.labeled, *batch.extra, *batch.pool
        )
        mild, labels = torch.cat([labeled, labeled_flipped]), batch.labels.repeat(2)
        probabilities = classifier(weak).detach().softmax(1)
        pseudo_labels, mask = probabilities.argmax(1), self.confident.mask(probabilities)
        self.note_pool(batch, pseudo_labels, mask)

        outside, inside = detector(torch.cat([mild, labeled_strong])).unbind(1)
        weak_verdict, flipped_verdict, strong_verdict = detector(torch.cat([weak, flipped, strong])).chunk(3)
        negatives = weak_verdict[:, 1].exp() <= self.negative_threshold
        return {
            "supervised": F.cross_entropy(classifier(mild), labels),
            "unlabeled": self.unlabeled_weight * weighted_cross_entropy(classifier(strong), pseudo_labels, mask),
            "one_vs_all": F.nll_loss(inside[: len(mild)], labels)
            - outside.scatter(1, labels.repeat(2)[:, None], 0).mean(),
            "negatives": -(negatives * strong_verdict[:, 0]).sum(1).mean(),
            "entropy": self.entropy_weight * one_vs_all_entropy(torch.cat([weak_verdict, flipped_verdict])),
            "consistency": self.consistency_weight * soft_consistency_loss(weak_verdict, flipped_verdict),
        }

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        return outside_predicted_class(network.heads["detector"](features), network.classifier(features))
