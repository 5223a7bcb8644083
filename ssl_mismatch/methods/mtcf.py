"""Yu, Ikami, Irie and Aizawa, "Multi-Task Curriculum Framework for Open-Set Semi-Supervised Learning", ECCV 2020."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.callbacks.memories import ImageTable
from ssl_mismatch.callbacks.pool_filter import PoolFilter, otsu_threshold
from ssl_mismatch.callbacks.state import push
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch
from ssl_mismatch.methods.mixmatch import MixMatch
from ssl_mismatch.networks.network import Network

REMEMBERED_ROUNDS = 10


class MTCF(MixMatch):
    """A detector and the pool's inlier labels teach each other, and MixMatch trains on the likely inliers.

    Args:
        detector_only: The share of the run in which the detector alone is trained.
        round_interval: Steps between updates of the inlier labels. By default a two-hundredth of the run.
    """

    history: Tensor  # every pool image's score in each of the last rounds
    rounds: Tensor

    def __init__(
        self, num_classes: int, detector_only: float = 0.07, round_interval: int | None = None, **recipe: Any
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(0 <= detector_only < 1, f"detector_only must be from 0 to below 1, not {detector_only}.")
        require(round_interval is None or round_interval >= 1, "round_interval must be 1 or more.")
        self.detector_only, self.round_interval = detector_only, round_interval
        self.network.heads["inlier"] = nn.Linear(self.network.width, 1)
        self.inliers = PoolFilter()

    def prepare(self, info: DataInfo) -> None:
        self.inliers.reset(info.pool_size)
        self.latest_scores = ImageTable(info.pool_size)
        self.register_buffer("history", torch.zeros(REMEMBERED_ROUNDS, info.pool_size))
        self.register_buffer("rounds", torch.zeros((), dtype=torch.long))
        self.labeled_share = sum(info.labeled_counts) / (sum(info.labeled_counts) + info.pool_size)

    def before_step(self) -> None:
        if self.is_due(0, self.round_interval, share=1 / 200):
            if self.global_step:
                push(self.history, self.rounds, self.latest_scores.entries[None])
            labels = self._inlier_labels(slice(None))
            self.inliers.update(labels >= otsu_threshold(labels))

    def make_views(self, raw: RawBatch) -> Batch:
        """The detector's batch is drawn evenly from the labeled images and the pool. MixMatch's is of inliers."""
        count = len(raw.pool)
        is_labeled = send(torch.rand(count) < self.labeled_share, self.device)
        stand_ins = raw.labeled[torch.arange(count, device=self.device) % len(raw.labeled)]
        detected = self.views.weak(torch.where(is_labeled.view(-1, 1, 1, 1), stand_ins, raw.pool))
        batch = super().make_views(self.inliers.refill(raw, self.data.split.pool))
        return batch._replace(extra=(detected, is_labeled, raw.pool_indices, *batch.extra))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        images, is_labeled, indices, *mixing = batch.extra
        if self.steps_since(self.detector_only) < 0:
            return {"detector": self._detector_loss(images, is_labeled, indices)}
        with self.network.frozen_statistics():
            detector = self._detector_loss(images, is_labeled, indices)
        self.note("pool/share_kept", self.inliers.kept.float().mean())
        ramp = self.ramp(self.ramp_up, start=self.detector_only)
        return {"detector": detector} | self.mixed_losses(batch._replace(extra=tuple(mixing)), ramp)

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        """The logit of being an outlier. Its probability would round to 1 when labels are few."""
        return -network.heads["inlier"](features).squeeze(1)

    def _detector_loss(self, images: Tensor, is_labeled: Tensor, indices: Tensor) -> Tensor:
        logits = self.network.heads["inlier"](self.network.embed(images)).squeeze(1)
        self.latest_scores.write(indices, torch.where(is_labeled, self.latest_scores[indices], logits.sigmoid()))
        return F.binary_cross_entropy_with_logits(logits, torch.where(is_labeled, 1, self._inlier_labels(indices)))

    def _inlier_labels(self, indices: Tensor | slice) -> Tensor:
        return self.history[:, indices].mean(0) * (self.rounds >= REMEMBERED_ROUNDS)
