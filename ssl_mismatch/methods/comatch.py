"""Li, Xiong and Hoi, "CoMatch: Semi-supervised Learning with Contrastive Graph Regularization", ICCV 2021."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.callbacks.alignment import DistributionAlignment
from ssl_mismatch.callbacks.memories import MemoryBank
from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.losses.contrastive import graph_contrastive_loss
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import Projector

EMBEDDING_SIZE = 64
BANK_BATCHES = 5


class CoMatch(Method):
    """Neighbors in a memory bank smooth the pseudo-labels, and similar pseudo-labels pull embeddings together.

    Args:
        threshold: The confidence that a pseudo-label needs.
        smoothing: The neighbors' share in a pseudo-label (1 - α).
        graph_threshold: The agreement of two pseudo-labels that links their images.
        temperature: Of the neighbors' weights and of the contrastive loss.
        contrastive_weight: The weight of that loss.
        distribution_alignment: Push pseudo-labels towards equal classes, as published. Wrong if the pool lacks some.
    """

    pool_views = ("weak", "strong", "color")

    def __init__(
        self,
        num_classes: int,
        threshold: float = 0.95,
        smoothing: float = 0.1,
        graph_threshold: float = 0.8,
        temperature: float = 0.2,
        contrastive_weight: float = 1.0,
        distribution_alignment: bool = True,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(temperature > 0, f"temperature must be above 0, not {temperature}.")
        self.smoothing, self.graph_threshold = smoothing, graph_threshold
        self.temperature, self.contrastive_weight = temperature, contrastive_weight
        self.network.heads["projector"] = Projector(self.network.width, self.network.width, EMBEDDING_SIZE)
        self.alignment = DistributionAlignment(num_classes) if distribution_alignment else nn.Identity()
        self.confident = AdaptiveThresholdCallback(FixedThreshold(threshold))

    def prepare(self, info: DataInfo) -> None:
        size = BANK_BATCHES * (info.labeled_batch + info.pool_batch)
        self.bank = MemoryBank(size, EMBEDDING_SIZE + self.num_classes)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        classifier, projector = self.network.classifier, self.network.heads["projector"]
        weak_view, *trained_views = batch.pool
        labeled, strong, color = self.network.embed_together(batch.labeled, *trained_views)
        with torch.no_grad():
            weak = self.network.embed(weak_view)
            embeddings, aligned = projector(weak), self.alignment(classifier(weak).softmax(1))
            targets = self._smoothed(embeddings, aligned)
            self.bank.update(torch.cat([embeddings, aligned], dim=1))
            self.bank.update(torch.cat([projector(labeled), F.one_hot(batch.labels, self.num_classes)], dim=1))
        mask = self.confident.mask(targets)
        self.note_pool(batch, targets.argmax(1), mask)

        graph = (targets @ targets.T).fill_diagonal_(1)
        graph = graph * (graph >= min(self.graph_threshold, 1))
        contrastive = graph_contrastive_loss(projector(strong), projector(color), graph, self.temperature)
        return {
            "supervised": F.cross_entropy(classifier(labeled), batch.labels),
            "unlabeled": weighted_cross_entropy(classifier(strong), targets, mask),
            "contrastive": self.contrastive_weight * contrastive,
        }

    def _smoothed(self, embeddings: Tensor, probabilities: Tensor) -> Tensor:
        neighbors, their_probabilities = self.bank.rows.split([EMBEDDING_SIZE, self.num_classes], dim=1)
        votes = (embeddings @ neighbors.T / self.temperature).softmax(1) @ their_probabilities
        return probabilities.lerp(votes, self.smoothing * (self.bank.pushed > len(neighbors)))
