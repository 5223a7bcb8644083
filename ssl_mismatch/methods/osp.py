"""Wang et al., "Out-of-Distributed Semantic Pruning for Robust Semi-Supervised Learning", CVPR 2023.

The authors' released code never fills its banks. This does what the paper and the rest of that code intend.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.pool_filter import PoolFilter
from ssl_mismatch.callbacks.prototype_queue import PrototypeQueueCallback
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send
from ssl_mismatch.methods.base import Batch
from ssl_mismatch.methods.t2t import T2T
from ssl_mismatch.networks.network import evaluating

SURE_OUTLIER = 0.2  # both a match, and a share of the way from the lowest match to the filter's cut
REFILL_BATCHES = 4  # pool batches of sure outliers that join the banks at a time


class OSP(T2T):
    """T2T, where features must still be classified well after the part along a similar outlier is removed.

    Args:
        first_stage: The share of the run before the pool teaches classes.
        ramp_up: The share after that over which the second stage's losses rise from 0.
        pruning: The share of that part which is removed (γ).
        bank_size: Outliers' features kept for each class. By default 5,000, or the class's share of the pool.
        outlier_confidence: An outlier joins a bank only under this confidence. By default 0.2, and no limit with 10
            classes or fewer, where hardly any prediction is so unsure.
    """

    def __init__(
        self,
        num_classes: int,
        first_stage: float = 0.33,
        ramp_up: float = 0.27,
        pruning: float = 0.6,
        bank_size: int | None = None,
        outlier_confidence: float | None = None,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, first_stage=first_stage, ramp_up=ramp_up, **recipe)
        self.pruning, self.bank_size = pruning, bank_size
        self.outlier_confidence = outlier_confidence or (0.2 if num_classes > 10 else torch.inf)
        self.outliers, self.banks = PoolFilter(), PrototypeQueueCallback(num_classes, self.network.width, 1)

    def prepare(self, info: DataInfo) -> None:
        super().prepare(info)
        self.outliers.reset(info.pool_size)
        self.banks.reset(self.bank_size or min(5000, info.pool_size // self.num_classes + 1))

    def filter_pool(self, matches: Tensor, cut: float) -> None:
        super().filter_pool(matches, cut)
        lowest = matches.min().item()
        self.outliers.update(matches < min(lowest + SURE_OUTLIER * (cut - lowest), SURE_OUTLIER))

    def before_step(self) -> None:
        super().before_step()
        if self.is_due(self.first_stage, None, share=0.01):
            count = REFILL_BATCHES * self.data.pool_batch_size // self.trainer.world_size
            images, indices = self.outliers.draw(self.data.split.pool, count)
            with evaluating(self.network):
                features = self.network.embed(self.views.weak(images))
                confidence, classes = self.network.classifier(features).softmax(1).max(1)
            self.banks.update(features, classes, self.outliers.kept[indices] & (confidence < self.outlier_confidence))

    def make_views(self, raw: RawBatch) -> Batch:
        batch = super().make_views(raw)
        places = (send(torch.rand(len(images)), self.device) for images in (raw.labeled, raw.pool))
        return batch._replace(extra=(*batch.extra, *places))

    def class_losses(
        self, batch: Batch, labeled: Tensor, strong: Tensor, weak_logits: Tensor, ramp: Tensor
    ) -> dict[str, Tensor]:
        classifier, (labeled_places, pool_places) = self.network.classifier, batch.extra[2:]
        logits = classifier(labeled)
        pruned_logits = classifier(self._pruned(labeled, batch.labels, labeled_places))
        pruned_strong = classifier(self._pruned(strong, classifier(strong).argmax(1), pool_places))
        self.note("pool/share_sure_outliers", self.outliers.kept.float().mean())
        return {
            "supervised": (F.cross_entropy(logits, batch.labels) + F.cross_entropy(pruned_logits, batch.labels)) / 2,
            "unlabeled": ramp * self.sharpened_divergence(pruned_strong, weak_logits) / 2,
            "labeled_consistency": ramp * self.sharpened_divergence(pruned_logits, logits) / 2,
        }

    def _pruned(self, features: Tensor, classes: Tensor, places: Tensor) -> Tensor:
        """A class without outliers borrows the first bank that has some. With none at all, nothing is removed."""
        filled = self.banks.pushed > 0
        outliers = F.normalize(self.banks.pick(torch.where(filled[classes], classes, filled.int().argmax()), places))
        return features - self.pruning * (features * outliers).sum(1, keepdim=True) * outliers
