"""Choose which images are labeled, in the pool, or held out."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ssl_mismatch.data.folders import class_key
from ssl_mismatch.data.images import NO_LABEL, UNKNOWN_SEEN, UNKNOWN_UNSEEN, Indices
from ssl_mismatch.messages import InputError, listed, require, unknown_name

Counts = int | Mapping[str, int]  # the same for every class, or by class name


@dataclass(frozen=True)
class Roles:
    """Known classes have labels. The pool holds the shared ones among them, and the unknown classes."""

    known: tuple[str, ...]
    shared: tuple[str, ...]
    unknown: tuple[str, ...]

    def __post_init__(self) -> None:
        require(len(self.known) >= 2, "A classifier needs two known classes or more.")
        outside = [name for name in self.shared if name not in self.known]
        require(not outside, f"Shared classes must be known too, and {listed(outside)} is not.")
        both = [name for name in self.unknown if name in self.known]
        require(not both, f"A class cannot be both known and unknown: {listed(both)}.")

    def labels(self, class_of: NDArray[np.str_]) -> Indices:
        label_of = {"": NO_LABEL, **dict.fromkeys(self.unknown, UNKNOWN_SEEN)}
        label_of |= {name: label for label, name in enumerate(self.known)}
        by_key = {class_key(name): label for name, label in label_of.items()}
        names, inverse = np.unique(class_of, return_inverse=True)
        return np.array([by_key.get(class_key(name), UNKNOWN_UNSEEN) for name in names], np.int64)[inverse]


class Positions(NamedTuple):
    labeled: Indices
    pool: Indices
    validation: Indices


def match_names(
    wanted: Sequence[str | int], classes: Sequence[str], groups: Mapping[str, Sequence[str]]
) -> tuple[str, ...]:
    """Spell the wanted classes as the data does. The name of a group stands for all of its classes."""
    meaning = {class_key(group): names for group, names in groups.items()}
    meaning |= {class_key(name): [name] for name in classes}
    matched: list[str] = []
    for name in map(str, wanted):
        if class_key(name) not in meaning:
            raise unknown_name("class", name, [*classes, *groups])
        matched += meaning[class_key(name)]
    require(len(set(matched)) == len(matched), f"A class is named twice in {listed(wanted)}.")
    return tuple(matched)


def shuffled(positions: Indices, seed: int, name: str) -> Indices:
    """An order that depends on the seed and the class alone, not on the other classes of the split."""
    name_number = zlib.crc32(class_key(name).encode(errors="replace"))
    return np.random.default_rng([seed, name_number]).permutation(positions)


def split_positions(
    class_of: NDArray[np.str_],
    roles: Roles,
    labels_per_class: Counts,
    pool_per_class: Counts | None,
    validation_per_class: int,
    seed: int,
) -> Positions:
    """Deal each class's shuffled images: labeled ones from the front, then the pool, validation from the back."""
    labeled, pool, validation = [], [np.flatnonzero(class_of == "")], []
    names, inverse = np.unique(class_of, return_inverse=True)
    by_class = np.split(np.argsort(inverse, kind="stable"), np.cumsum(np.bincount(inverse))[:-1])
    positions_of = {class_key(name): positions for name, positions in zip(names, by_class, strict=True)}
    for name in (*roles.known, *roles.unknown):
        order = shuffled(positions_of.get(class_key(name), np.empty(0, np.int64)), seed, name)
        labels = _count(labels_per_class, name, "labels_per_class", least=1) if name in roles.known else 0
        if name not in (*roles.shared, *roles.unknown):
            unlabeled = 0
        elif pool_per_class is None:
            unlabeled = max(0, len(order) - labels - validation_per_class)
        else:
            unlabeled = _count(pool_per_class, name, "pool_per_class", least=0)
        require(
            labels + unlabeled + validation_per_class <= len(order),
            f"The class '{name}' has {len(order):,} training images, too few for {labels:,} labeled, "
            f"{unlabeled:,} pool and {validation_per_class:,} validation images. "
            "Lower --data.labels_per_class, --data.pool_per_class or --data.validation_per_class.",
        )
        labeled.append(order[:labels])
        pool.append(order[labels : labels + unlabeled])
        validation.append(order[len(order) - validation_per_class :])
    # Shuffled, so that an image's place in the pool says nothing of its class.
    mixed_pool = shuffled(np.concatenate(pool), seed, "")
    return Positions(np.concatenate(labeled), mixed_pool, np.concatenate(validation))


def _count(counts: Counts, name: str, setting: str, least: int) -> int:
    if isinstance(counts, Mapping):
        by_key = {class_key(str(key)): count for key, count in counts.items()}
        if class_key(name) not in by_key:
            raise InputError(f"{setting} gives no count for the class '{name}'.")
        counts = by_key[class_key(name)]
    require(counts >= least, f"{setting} must be {least} or more, not {counts}.")
    return counts
