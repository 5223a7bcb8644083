"""Chen, Zhu, Li and Gong, "Semi-Supervised Learning under Class Distribution Mismatch", AAAI 2020."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.memories import ImageTable
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send
from ssl_mismatch.losses.consistency import gaussian
from ssl_mismatch.losses.pseudo_label import mean_of_selected
from ssl_mismatch.messages import say
from ssl_mismatch.methods.base import Batch, Method

FIRST_THRESHOLD = 0.9
MOST_PROBES = 1024  # validation images that set the threshold
PROBES_PER_STEP = 10


class UASD(Method):
    """An image's target is the mean of its earlier predictions, if that is as sure as for validation images.

    Args:
        warmup: The share of the run before the targets are used.
        ramp_up: The share of the run, from its start, over which their weight rises along a Gaussian.
    """

    pool_views = ("weak",)

    def __init__(self, num_classes: int, warmup: float = 0.2, ramp_up: float = 0.4, **recipe: Any) -> None:
        super().__init__(num_classes, **recipe)
        self.warmup, self.ramp_up = warmup, ramp_up

    def prepare(self, info: DataInfo) -> None:
        self.first_pool_row = MOST_PROBES + sum(info.labeled_counts)
        self.sums = ImageTable(self.first_pool_row + info.pool_size, self.num_classes)  # probes, labeled, pool

    def on_fit_start(self) -> None:
        super().on_fit_start()
        validation = self.data.split.validation
        known = np.flatnonzero(validation.labels >= 0)
        self.probes = validation.where(np.random.default_rng(0).permutation(known)[:MOST_PROBES])
        if not len(self.probes):
            say(f"Without validation images, UASD's threshold stays at {FIRST_THRESHOLD}.")

    def make_views(self, raw: RawBatch) -> Batch:
        drawn = torch.randperm(len(self.probes))[:PROBES_PER_STEP]
        probes = self.views.weak(send(self.probes.take(drawn.numpy()), self.device)) if len(drawn) else raw.pool[:0]
        rows = raw.labeled_indices + MOST_PROBES, raw.pool_indices + self.first_pool_row, send(drawn, self.device)
        return super().make_views(raw)._replace(extra=(probes, torch.cat(rows)))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        probes, rows = batch.extra
        logits = self.network(torch.cat([batch.labeled, *batch.pool, probes]))
        labeled, trained = len(batch.labels), len(rows) - len(probes)
        targets, threshold = self._targets(rows[:trained]), self._threshold()
        self.sums.add(rows, logits.softmax(1))

        mask = (targets.amax(1) >= threshold).float()
        self.note_pool(batch, targets[labeled:].argmax(1), mask[labeled:])
        self.note("threshold", threshold)
        weight = self.ramp(0, start=self.warmup) * gaussian(self.ramp(self.ramp_up))
        distillation = mean_of_selected(F.cross_entropy(logits[:trained], targets, reduction="none"), mask)
        return {"supervised": F.cross_entropy(logits[:labeled], batch.labels), "distillation": weight * distillation}

    def _targets(self, rows: Tensor) -> Tensor:
        return F.normalize(self.sums[rows], p=1)

    def _threshold(self) -> Tensor:
        confidence = self._targets(torch.arange(MOST_PROBES, device=self.device)).amax(1)
        seen = (confidence > 0).float()
        return torch.where(seen.any(), mean_of_selected(confidence, seen), FIRST_THRESHOLD)
