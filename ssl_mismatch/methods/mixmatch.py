"""Berthelot et al., "MixMatch: A Holistic Approach to Semi-Supervised Learning", NeurIPS 2019."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.augment import mixing_shares
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send
from ssl_mismatch.messages import require
from ssl_mismatch.methods.base import Batch, Method


class MixMatch(Method):
    """Guess sharpened labels for the pool, and train on blends of all images and their labels.

    Args:
        temperature: Sharpens the guesses.
        alpha: Of the Beta distribution from which each blend's share is drawn.
        unlabeled_weight: The weight of the pool's squared error, a mean over classes. By default 75, and with
            fewer than 10 classes 7.5 for each, since that mean grows as the classes get fewer.
        ramp_up: The share of the run over which that weight rises from 0.
    """

    pool_views = ("weak", "weak")

    def __init__(
        self,
        num_classes: int,
        temperature: float = 0.5,
        alpha: float = 0.75,
        unlabeled_weight: float | None = None,
        ramp_up: float = 1.0,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        require(temperature > 0 and alpha > 0, "temperature and alpha must be above 0.")
        self.temperature, self.alpha = temperature, alpha
        self.unlabeled_weight = min(75, 7.5 * num_classes) if unlabeled_weight is None else unlabeled_weight
        self.ramp_up = ramp_up

    def make_views(self, raw: RawBatch) -> Batch:
        count = len(raw.labeled) + 2 * len(raw.pool)
        partners, shares = torch.randperm(count), mixing_shares(count, self.alpha)
        return super().make_views(raw)._replace(extra=(send(partners, self.device), send(shares, self.device)))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.mixed_losses(batch, self.ramp(self.ramp_up))

    def mixed_losses(self, batch: Batch, ramp: Tensor) -> dict[str, Tensor]:
        with torch.no_grad(), self.network.frozen_statistics():
            first, second = self.network.classify_together(*batch.pool)
        guesses = ((first.softmax(1) + second.softmax(1)).log() / self.temperature).softmax(1)
        self.note_pool(batch, guesses.argmax(1))

        partners, shares = batch.extra
        images = torch.cat([batch.labeled, *batch.pool]).float()
        targets = torch.cat([F.one_hot(batch.labels, self.num_classes), guesses, guesses])
        logits = self.network(images[partners].lerp(images, shares.view(-1, 1, 1, 1)))
        targets = targets[partners].lerp(targets, shares[:, None])
        labeled = len(batch.labels)
        return {
            "supervised": F.cross_entropy(logits[:labeled], targets[:labeled]),
            "unlabeled": self.unlabeled_weight * ramp * F.mse_loss(logits[labeled:].softmax(1), targets[labeled:]),
        }
