"""Yang et al., "Class-Aware Contrastive Semi-Supervised Learning", CVPR 2022, as in the authors' code."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.losses.contrastive import same_label_graph, supervised_contrastive_loss
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import Projector


class CCSSL(Method):
    """FixMatch, and a contrastive loss that clusters confident images by class and keeps the others apart.

    Args:
        threshold: The confidence that a pseudo-label needs.
        push_threshold: The confidence under which an image's only positive is its other view (T_push).
        temperature: Of the contrastive loss.
        contrastive_weight: The weight of that loss.
    """

    pool_views = ("weak", "strong", "color")

    def __init__(
        self,
        num_classes: int,
        threshold: float = 0.95,
        push_threshold: float = 0.9,
        temperature: float = 0.07,
        contrastive_weight: float = 1.0,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(temperature > 0, f"temperature must be above 0, not {temperature}.")
        self.push_threshold, self.temperature, self.contrastive_weight = push_threshold, temperature, contrastive_weight
        self.network.heads["projector"] = Projector(self.network.width, self.network.width, 64)
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        weak, *trained_views = batch.pool
        with torch.no_grad():
            probabilities = self.network(weak).softmax(1)
        labeled, strong, color = self.network.embed_together(batch.labeled, *trained_views)
        (confidence, pseudo_labels), mask = probabilities.max(1), self.confident.mask(probabilities)
        self.note_pool(batch, pseudo_labels, mask)

        trust = confidence * (confidence >= self.push_threshold)
        graph = (same_label_graph(pseudo_labels) * trust[:, None] * trust).fill_diagonal_(1).repeat(2, 2)
        embeddings = self.network.heads["projector"](torch.cat([strong, color]))
        return {
            "supervised": F.cross_entropy(self.network.classifier(labeled), batch.labels),
            "unlabeled": weighted_cross_entropy(self.network.classifier(strong), pseudo_labels, mask),
            "contrastive": self.contrastive_weight * supervised_contrastive_loss(embeddings, graph, self.temperature),
        }
