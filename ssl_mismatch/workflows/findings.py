"""What frozen features say about a pool: counts, unknown groups, and images worth labeling."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_mismatch.callbacks.metrics import keeping
from ssl_mismatch.data.images import ImageSet, Indices
from ssl_mismatch.data.split import Split
from ssl_mismatch.devices import joined
from ssl_mismatch.messages import require
from ssl_mismatch.networks.heads import NearestLabeled
from ssl_mismatch.workflows.counting import FEWEST_LABELS, Affinity, Counts, count_classes, pool_affinities

KNOWN_SHARE = 0.95
MOST_GROUPS = 12
GROUPING_SAMPLE = 10_000
PROPOSALS_EACH = 3
UNDECIDED = "too few labels to tell"


@dataclass(frozen=True)
class Findings:
    labeled_counts: list[int]
    counts: Counts
    verdicts: dict[str, str]
    best_class: Tensor
    unknown_score: Tensor
    threshold: float
    groups: list[Indices]  # of the images beyond the threshold
    proposals: dict[int, str]  # pool index -> reason


def examine(split: Split) -> Findings:
    """The split holds embeddings."""
    pool, names = split.pool, split.class_names
    originals = split.labeled.where(np.sort(np.unique(split.labeled.digests, return_index=True)[1]))  # copies once
    labeled_counts = split.counts(originals)
    require(all(labeled_counts), "Every labeled image of some class is a copy of another class's image.")
    features, labels = originals.take(slice(None)), torch.from_numpy(originals.labels)

    affinity = Affinity(features, labels)
    to_classes = pool_affinities(affinity, pool)
    counts = count_classes(affinity.of_labeled(), labels, to_classes)
    by_class = zip(names, counts.intervals[:-1].tolist(), labeled_counts, strict=True)
    verdicts = {name: verdict(low, high, count, len(pool) / len(names)) for name, (low, high), count in by_class}

    nearest = NearestLabeled(*features.shape)
    nearest.keep(features)
    scores = joined((nearest(part.take(slice(None))) for part in pool.chunks()), len(pool))
    threshold = keeping(nearest.leave_one_out(), KNOWN_SHARE)
    groups = group_images(pool, (scores > threshold).nonzero().squeeze(1).numpy())
    proposals = _proposals(groups, to_classes, scores <= threshold, names, verdicts)
    return Findings(labeled_counts, counts, verdicts, to_classes.argmax(1), scores, threshold, groups, proposals)


def verdict(low: float, high: float, labels: int, even_share: float) -> str:
    if labels < FEWEST_LABELS:
        return UNDECIDED
    if low > 0:
        return "present"
    return "absent" if high <= max(even_share / 10, 20) else UNDECIDED


def group_images(pool: ImageSet, indices: Indices) -> list[Indices]:
    """Cluster these images by k-means. Large groups come first, and in each the most typical images."""
    if not len(indices):
        return []
    from sklearn.cluster import KMeans

    def unit(images: ImageSet) -> Tensor:
        return F.normalize(images.take(slice(None)), dim=1)

    by_content = indices[np.unique(pool.digests[indices], return_index=True)[1]]
    sample = unit(pool.where(by_content[:GROUPING_SAMPLE]))
    count = min(MOST_GROUPS, max(1, round((len(sample) / 4) ** 0.5)))
    centers = torch.from_numpy(KMeans(count, n_init=3, random_state=0).fit(sample.numpy()).cluster_centers_)
    distances = joined((torch.cdist(unit(part), centers) for part in pool.where(indices).chunks()), len(indices))
    distance, group = (column.numpy() for column in distances.min(1))
    order = np.argsort(distance, kind="stable")
    groups = [indices[order[group[order] == number]] for number in np.unique(group)]
    return sorted(groups, key=len, reverse=True)


def _proposals(
    groups: list[Indices], to_classes: Tensor, known: Tensor, names: tuple[str, ...], verdicts: dict[str, str]
) -> dict[int, str]:
    """Typical images of each unknown group, likely ones of classes with too few labels, then close calls."""
    proposals = {int(group[0]): f"typical of unknown group {number}" for number, group in enumerate(groups, start=1)}
    (best, second), (labels, rivals) = (part.unbind(1) for part in to_classes.topk(2))
    for label, name in enumerate(names):
        if verdicts[name] == UNDECIDED:
            candidates = (known & (labels == label)).nonzero().squeeze(1)
            for index in candidates[best[candidates].argsort(descending=True)][:PROPOSALS_EACH].tolist():
                proposals.setdefault(index, f"likely {name}, which needs more labels")
    candidates = known.nonzero().squeeze(1)
    for index in candidates[(best - second)[candidates].argsort()][: 2 * PROPOSALS_EACH].tolist():
        proposals.setdefault(index, f"between {names[labels[index]]} and {names[rivals[index]]}")
    return proposals
