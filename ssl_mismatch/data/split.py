"""The four image sets of an experiment, and what a method may know about them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch.nn.functional as F
import xxhash
from numpy.typing import NDArray

from ssl_mismatch.data.decoding import Framing
from ssl_mismatch.data.images import NO_LABEL, UNKNOWN_SEEN, UNKNOWN_UNSEEN, ImageSet
from ssl_mismatch.messages import listed, require

SAMPLE_PER_CLASS = 100


@dataclass(frozen=True)
class DataInfo:
    """What a method is told about its data. Checkpoints keep it."""

    class_names: list[str]
    labeled_counts: list[int]
    pool_size: int
    labeled_batch: int
    pool_batch: int
    framing: Framing
    flip: bool
    mean: list[float]  # by channel, of the labeled images, on a scale of 0 to 1
    std: list[float]
    hierarchy: dict[str, list[str]]  # group -> classes
    hierarchy_source: Literal["given", "derived"]
    seed: int
    fingerprint: str


@dataclass(frozen=True)
class Split:
    class_names: tuple[str, ...]
    labeled: ImageSet
    pool: ImageSet  # its labels are for diagnostics alone
    validation: ImageSet
    test: ImageSet
    framing: Framing
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        empty = [name for name, count in zip(self.class_names, self.counts(self.labeled), strict=True) if not count]
        reasons = [f"{name} ({reason})" for name, reason in self.labeled.skipped.items()]
        require(not empty, f"No labeled image of {listed(empty)} could be read. Skipped: {listed(reasons, 5)}.")

    @property
    def skipped(self) -> dict[str, str]:
        return self.labeled.skipped | self.pool.skipped | self.validation.skipped | self.test.skipped

    def counts(self, images: ImageSet) -> list[int]:
        return np.bincount(images.labels[images.labels >= 0], minlength=len(self.class_names)).tolist()

    def fingerprint(self) -> str:
        """A hash of the training pixels and labels, in order. It does not depend on where the files lie."""
        parts = (self.labeled.digests, self.labeled.labels, self.pool.digests)
        return xxhash.xxh3_64_hexdigest(np.concatenate(parts).astype("<i8").tobytes())

    def labeled_statistics(self) -> tuple[list[float], list[float], NDArray[np.float32]]:
        """The pixels' mean and deviation by channel, and each class's mean 8 x 8 thumbnail or embedding."""
        moments, class_means = [], []
        for label in range(len(self.class_names)):
            sample = self.labeled.take(np.flatnonzero(self.labeled.labels == label)[:SAMPLE_PER_CLASS])
            if sample.is_floating_point():  # embeddings, which are not normalized again
                moments.append([[0.0], [1.0]])
            else:
                values = sample.numpy() / 255
                moments.append([values.mean((0, 2, 3)), np.square(values).mean((0, 2, 3))])
                sample = F.adaptive_avg_pool2d(sample.float(), 8)
            class_means.append(sample.flatten(1).numpy().mean(0))
        mean, square = np.mean(moments, axis=0)
        std = np.sqrt((square - mean**2).clip(1e-4))
        return mean.round(4).tolist(), std.round(4).tolist(), np.stack(class_means)

    def describe(self) -> str:
        """A table of image counts by class and set."""
        sets = {"labeled": self.labeled, "pool": self.pool, "validation": self.validation, "test": self.test}
        counts = [self.counts(images) for images in sets.values()]
        truth_known = bool(len(self.pool)) and NO_LABEL not in self.pool.labels
        rows = [
            (name, ("shared" if row[1] else "private") if truth_known else "known", row)
            for name, row in zip(self.class_names, np.transpose(counts).tolist(), strict=True)
        ]
        if len(rows) > 20:
            roles = dict.fromkeys(role for _, role, _ in rows)
            members = {role: [row for _, other, row in rows if other == role] for role in roles}
            rows = [(f"{len(group)} classes", role, np.sum(group, 0).tolist()) for role, group in members.items()]
        for label, role in (
            (UNKNOWN_SEEN, "unknown"),
            (UNKNOWN_UNSEEN, "never seen"),
            (NO_LABEL, "no label"),
        ):
            names = {n for s in sets.values() for n in s.listing.class_of[s.positions[s.labels == label]].tolist()}
            if names:
                row = [int((images.labels == label).sum()) for images in sets.values()]
                rows.append((listed(sorted(names), 4) or "?", role, row))
        rows.append(("total", "", [len(images) for images in sets.values()]))
        width = max(len(name) for name, _, _ in rows)
        lines = [f"  {'class':<{width}}  {'role':<10}" + "".join(f"{title:>12}" for title in sets)]
        lines += [f"  {name:<{width}}  {role:<10}" + "".join(f"{n:>12,}" for n in row) for name, role, row in rows]
        return "\n".join([*lines, *self.notes, *describe_skipped(self.skipped)])


def describe_skipped(skipped: dict[str, str], most: int = 20) -> list[str]:
    lines = [f"  {name}: {reason}" for name, reason in list(skipped.items())[:most]]
    more = [f"  and {len(skipped) - most:,} more"] if len(skipped) > most else []
    return [f"Skipped {len(skipped):,} unreadable file(s):", *lines, *more] if skipped else []
