"""Batches of raw images. A batch is a function of the seed, its number and the rank, so there is no state."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssl_mismatch.data.images import ImageSet, Indices


class RawBatch(NamedTuple):
    """uint8 images, (count, channels, size, size). The pool's true labels are not in it."""

    labeled: Tensor
    labels: Tensor
    pool: Tensor
    pool_indices: Tensor
    labeled_indices: Tensor
    seed: int  # for every random draw of this batch on this rank


class EvaluationBatch(NamedTuple):
    images: Tensor
    indices: Tensor  # an index past the end of its set marks padding
    part: str


class Cycle:
    """Endless passes over `size` items, each pass in a new order."""

    def __init__(self, size: int, seed: tuple[int, ...]) -> None:
        self.size, self.seed = size, seed
        self._latest: tuple[int, Indices] = (-1, np.empty(0, np.int64))

    def take(self, start: int, count: int) -> Indices:
        if not (self.size and count):
            return np.empty(0, np.int64)
        first, last = start // self.size, (start + count - 1) // self.size
        offsets = ((number, start - number * self.size) for number in range(first, last + 1))
        return np.concatenate([self._order(number)[max(0, at) : at + count] for number, at in offsets])

    def _order(self, number: int) -> Indices:
        if self._latest[0] != number:
            self._latest = number, np.random.default_rng([*self.seed, number]).permutation(self.size)
        return self._latest[1]


@dataclass
class TrainingStream:
    """Batch sizes count all ranks together, and each rank takes its own slice."""

    labeled: ImageSet
    pool: ImageSet
    labeled_batch: int
    pool_batch: int
    seed: int
    length: int
    batches_done: Callable[[], int]
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[RawBatch]:
        labeled_cycle = Cycle(len(self.labeled), (self.seed, 0))
        pool_cycle = Cycle(len(self.pool), (self.seed, 1))
        start = self.batches_done()
        for number in range(start, start + self.length):
            labeled = self._slice(labeled_cycle, number, self.labeled_batch)
            pool = self._slice(pool_cycle, number, self.pool_batch)
            yield RawBatch(
                self.labeled.take(labeled),
                torch.from_numpy(self.labeled.labels[labeled]),
                self.pool.take(pool),
                torch.from_numpy(pool),
                torch.from_numpy(labeled),
                int(np.random.SeedSequence([self.seed, 2, number, self.rank]).generate_state(1)[0]),
            )

    def _slice(self, cycle: Cycle, number: int, batch: int) -> Indices:
        share = batch // self.world_size
        return cycle.take(number * batch + self.rank * share, share)

    # Lightning warns on resuming a loader without these two.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


@dataclass
class EvaluationStream:
    """Every image once. Ranks get equal shares, padded at the end, so that none waits for another."""

    parts: Mapping[str, ImageSet]
    batch_size: int
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return sum(math.ceil(self._share(images) / self.batch_size) for images in self.parts.values())

    def __iter__(self) -> Iterator[EvaluationBatch]:
        for part, images in self.parts.items():
            own = np.arange(self._share(images)) + self.rank * self._share(images)
            for start in range(0, len(own), self.batch_size):
                indices = own[start : start + self.batch_size]
                yield EvaluationBatch(images.take(indices % len(images)), torch.from_numpy(indices), part)

    def _share(self, images: ImageSet) -> int:
        return math.ceil(len(images) / self.world_size)
