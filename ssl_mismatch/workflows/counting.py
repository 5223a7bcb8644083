"""Count each labeled class in the pool, from features that were not fitted to the labels.

A class's core is a region that holds about two thirds of its labeled images, each judged without itself. It then
holds about the same share of the class's pool images, and few others. So the pool images in the core, divided
by that share, count the class.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ssl_mismatch.data.images import ImageSet
from ssl_mismatch.devices import joined

COVERAGE = 0.95
FEWEST_LABELS = 5
NEIGHBORS = 5
CORE_SHARE = 0.65  # a larger core is counted more precisely, but lets more strangers in
INDEPENDENCE = 0.7  # labeled images are scored against one another, so they count as fewer
WITNESSES_PER_CLASS = 20  # more images of the same few classes say no more about unknown ones
DRAWS = 4000
CHUNK = 2048


class Counts(NamedTuple):
    """An entry for each class, then one for the unknown images."""

    estimates: NDArray[np.float64]
    intervals: NDArray[np.float64]


class Affinity:
    """An image's mean cosine similarity to its nearest labeled images of each class."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.features, self.labels = F.normalize(features, dim=1), labels
        self.members = [(labels == label).nonzero().squeeze(1) for label in range(int(labels.max()) + 1)]

    def of_labeled(self) -> Tensor:
        ranks = torch.empty_like(self.labels)
        for members in self.members:
            ranks[members] = torch.arange(len(members))
        return torch.cat([self.of(*part) for part in zip(self.features.split(CHUNK), ranks.split(CHUNK), strict=True)])

    def of(self, features: Tensor, left_out: Tensor) -> Tensor:
        """Every image does without one labeled image of each class, as a labeled one must do without itself."""
        similarities, columns = F.normalize(features, dim=1) @ self.features.T, []
        for members in self.members:
            to_class = similarities[:, members]
            if len(members) > 1:
                to_class.scatter_(1, left_out[:, None] % len(members), -1)
            columns.append(to_class.topk(max(1, min(NEIGHBORS, len(members) - 1))).values.mean(1))
        return torch.stack(columns, dim=1)


def pool_affinities(affinity: Affinity, pool: ImageSet) -> Tensor:
    """(pool, classes). The digests choose whom to leave out, so the order of the files does not matter."""
    parts = (affinity.of(part.take(slice(None)), torch.from_numpy(part.digests)) for part in pool.chunks())
    return joined(parts, len(pool))


def count_classes(labeled: Tensor, labels: Tensor, pool: Tensor) -> Counts:
    """`labeled` and `pool` are affinities. Intervals come from draws of all that is uncertain."""
    random, size = np.random.default_rng(0), len(pool)
    labeled_class, pool_class = labeled.argmax(1), pool.argmax(1)
    estimates, lows, highs = [], [], []
    for label in range(labeled.shape[1]):
        own, others = labels == label, labels != label
        scores = labeled[own & (labeled_class == label), label].sort(descending=True).values
        total = int(own.sum())
        inside = min(len(scores), round(CORE_SHARE * total))
        if total < FEWEST_LABELS or inside == 0:
            edge = scores[-1] if len(scores) and total > 1 else labeled.amax(1).median()
            estimates.append(float(((pool_class == label) & (pool[:, label] >= edge)).sum()))
            lows.append(np.zeros(DRAWS))
            highs.append(np.full(DRAWS, float(size)))
            continue
        edge = scores[inside - 1]
        in_core = int(((pool_class == label) & (pool[:, label] >= edge)).sum())
        estimates.append(in_core * (total + 1) / inside)
        # The share above an order statistic follows a beta law.
        share = random.beta(INDEPENDENCE * inside, INDEPENDENCE * (total + 1 - inside), DRAWS)
        # Other labeled classes show how often a stranger might lie in the core.
        witnesses = min(int(others.sum()), WITNESSES_PER_CLASS * (labeled.shape[1] - 1))
        strangers = witnesses * (labeled[others, label] >= edge).double().mean().item()
        stranger_rate = random.beta(strangers + 0.5, witnesses - strangers + 0.5, DRAWS)
        count = random.gamma(in_core + 1, size=DRAWS)
        own_count = (count - 1 - stranger_rate * size) / np.maximum(share - stranger_rate, 1e-9)
        lows.append(np.minimum(own_count, (count - 1) / share).clip(0, size))
        highs.append((count / share).clip(0, size))

    known = np.array(estimates) * min(1, size / max(1, sum(estimates)))
    values = np.append(known, size - known.sum()).clip(0)
    tail = (1 - COVERAGE) / 2
    low = np.quantile([*lows, size - np.sum(highs, axis=0)], tail, axis=1).clip(0)
    high = np.quantile([*highs, size - np.sum(lows, axis=0)], 1 - tail, axis=1).clip(0)
    return Counts(values, np.stack([np.floor(np.minimum(low, values)), np.ceil(np.maximum(high, values))], axis=1))
