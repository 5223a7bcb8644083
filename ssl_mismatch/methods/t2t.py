"""Huang et al., "Trash to Treasure: Harvesting OOD Data with Cross-Modal Matching for Open-Set Semi-Supervised
Learning", ICCV 2021.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.callbacks.pool_filter import PoolFilter, otsu_threshold
from ssl_mismatch.callbacks.thresholds import AdaptiveThresholdCallback, FixedThreshold
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send
from ssl_mismatch.losses.consistency import binary_entropy, divergence
from ssl_mismatch.losses.pseudo_label import mean_of_selected
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import Matcher
from ssl_mismatch.networks.network import Network


class T2T(Method):
    """The whole pool teaches rotations. After a first stage, a matcher picks the images that also teach classes.

    Args:
        first_stage: The share of the run before the pool teaches classes.
        ramp_up: The share after that over which the second stage's losses rise from 0.
        filter_interval: Steps until the inliers are chosen anew. By default half of ramp_up.
        threshold: The confidence that an inlier's prediction needs to become a target.
        temperature: Sharpens that target.
    """

    pool_views = ("weak", "strong")

    def __init__(
        self,
        num_classes: int,
        first_stage: float = 0.2,
        ramp_up: float = 0.16,
        filter_interval: int | None = None,
        threshold: float = 0.8,
        temperature: float = 0.4,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(filter_interval is None or filter_interval >= 1, "filter_interval must be 1 or more.")
        require(temperature > 0 and ramp_up > 0, "temperature and ramp_up must be above 0.")
        self.first_stage, self.ramp_up = first_stage, ramp_up
        self.filter_interval, self.temperature = filter_interval, temperature
        self.network.heads["rotation"] = nn.Linear(self.network.width, 4)
        self.network.heads["matcher"] = Matcher(self.network.width, num_classes)
        self.confident, self.inliers = AdaptiveThresholdCallback(FixedThreshold(threshold)), PoolFilter()

    def prepare(self, info: DataInfo) -> None:
        self.inliers.reset(info.pool_size)

    def before_step(self) -> None:
        if self.is_due(self.first_stage, self.filter_interval, share=self.ramp_up / 2):
            matches = 1 - self.score_pool()
            self.filter_pool(matches, otsu_threshold(matches))

    def filter_pool(self, matches: Tensor, cut: float) -> None:
        self.inliers.update(matches >= cut)

    def make_views(self, raw: RawBatch) -> Batch:
        """`pool` holds inliers, or nothing in the first stage. As many pool images as labeled ones are turned."""
        upright = self.views.weak(raw.pool[: len(raw.labeled)])
        turned = torch.cat([upright.rot90(quarters, (2, 3)) for quarters in range(4)])
        lots = send(torch.rand(len(raw.labeled) + len(upright), self.num_classes), self.device)  # for wrong classes
        if self.steps_since(self.first_stage) < 0:
            return Batch(self.labeled_view(raw), raw.labels, (), raw.pool_indices, (turned, lots))
        return super().make_views(self.inliers.refill(raw, self.data.split.pool))._replace(extra=(turned, lots))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        turned_views, lots = batch.extra[:2]
        labeled_lots, pool_lots = lots.tensor_split([len(batch.labels)])
        turned = self.network.embed(turned_views)
        labeled, *strong = self.network.embed_together(batch.labeled, *batch.pool[1:])
        logits = self.network.classifier(labeled)
        quarters = torch.arange(4, device=self.device).repeat_interleave(len(pool_lots))
        terms = {
            "supervised": F.cross_entropy(logits, batch.labels),
            "matching": self._matching_loss(labeled, logits, batch.labels, labeled_lots),
            "rotation": F.cross_entropy(self.network.heads["rotation"](turned), quarters),
        }
        if not batch.pool:
            return terms

        with torch.no_grad():
            weak_logits = self.network(batch.pool[0])
        self.note_pool(batch, weak_logits.argmax(1), self.confident.mask(weak_logits.softmax(1)))
        self.note("pool/share_kept", self.inliers.kept.float().mean())
        ramp = self.ramp(self.ramp_up, start=self.first_stage)
        terms["matching_entropy"] = ramp * self._matching_entropy(turned[: len(pool_lots)], pool_lots)
        return terms | self.class_losses(batch, labeled, strong[0], weak_logits, ramp)

    def class_losses(
        self, batch: Batch, labeled: Tensor, strong: Tensor, weak_logits: Tensor, ramp: Tensor
    ) -> dict[str, Tensor]:
        """What the second stage teaches the classifier. `labeled` and `strong` are features."""
        return {"unlabeled": ramp * self.sharpened_divergence(self.network.classifier(strong), weak_logits)}

    def sharpened_divergence(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        mask = self.confident.mask(target_logits.softmax(1))
        return mean_of_selected(divergence(logits, target_logits / self.temperature), mask)

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        """The probability that the image does not match its predicted class."""
        return torch.sigmoid(-network.heads["matcher"](features, network.classifier(features).argmax(1)))

    def _matching_loss(self, features: Tensor, logits: Tensor, labels: Tensor, lots: Tensor) -> Tensor:
        """An image matches its class, and neither the hardest wrong class nor another (the same, of two classes)."""
        hardest = logits.detach().scatter(1, labels[:, None], -torch.inf).argmax(1)
        other = lots.scatter(1, hardest[:, None], -1).scatter(1, labels[:, None], -2).argmax(1)
        classes = torch.cat([labels, hardest, other])
        matches = self.network.heads["matcher"](features.repeat(3, 1), classes)
        return F.binary_cross_entropy_with_logits(matches, (classes == labels.repeat(3)).float())

    def _matching_entropy(self, features: Tensor, lots: Tensor) -> Tensor:
        predicted = self.network.classifier(features).argmax(1)
        other = lots.scatter(1, predicted[:, None], -1).argmax(1)
        matches = self.network.heads["matcher"](features.repeat(2, 1), torch.cat([predicted, other]))
        return binary_entropy(matches).mean()
