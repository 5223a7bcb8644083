"""A chosen part of the pool, as a second stream of images."""

from typing import Any

import torch
from torch import Tensor

from ssl_mismatch.callbacks.state import StateCallback
from ssl_mismatch.data.images import ImageSet
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import send

OTSU_BINS = 256


class PoolFilter(StateCallback):
    """The pool images that a method has picked out, such as those it takes to be of known classes."""

    kept: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.reset(0)

    def reset(self, pool_size: int) -> None:
        self.register_buffer("kept", torch.zeros(pool_size, dtype=torch.bool, device=self.progress.device))
        self._members = torch.empty(0, dtype=torch.long)  # a copy on the host, where images are drawn

    @property
    def count(self) -> int:
        return len(self._members)

    def update(self, kept: Tensor) -> None:
        self.kept.copy_(kept)
        self._members = self.kept.nonzero().squeeze(1).cpu()

    def on_train_start(self, *_: Any) -> None:
        self.update(self.kept)  # a checkpoint restores the buffer alone

    def draw(self, pool: ImageSet, count: int) -> tuple[Tensor, Tensor]:
        """Images and their indices, with replacement. While none is kept they are arbitrary, and `kept` says so."""
        indices = torch.randint(self.count or len(pool), (count,))
        indices = self._members[indices] if self.count else indices
        return send(pool.take(indices.numpy()), self.kept.device), send(indices, self.kept.device)

    def refill(self, raw: RawBatch, pool: ImageSet) -> RawBatch:
        """The batch with kept images in place of its pool images."""
        images, indices = self.draw(pool, len(raw.pool))
        return raw._replace(pool=images, pool_indices=indices)


def otsu_threshold(scores: Tensor) -> float:
    """The cut with the largest variance between the two groups. If the scores are all equal, it is that score."""
    scores = scores.cpu().double()
    if not scores.min() < scores.max():
        return scores.min().item()
    counts, edges = torch.histogram(scores, OTSU_BINS)
    sizes, sums = counts.cumsum(0), (counts * (edges[:-1] + edges[1:]) / 2).cumsum(0)
    low, high = sizes[:-1], sizes[-1] - sizes[:-1]
    variance = low * high * (sums[:-1] / low - (sums[-1] - sums[:-1]) / high) ** 2
    return edges[variance.argmax() + 1].item()
