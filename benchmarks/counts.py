"""How close the audit's counts are, and how often its intervals cover the truth.

    python benchmarks/counts.py FOLDERS NAME [FIRST_SEED]

It reads the embeddings that own_images.py cached. Each trial draws labeled images of the six known classes.
The pool has all the unknown images, and the rest of the last class ("one shared") or of the last four
("four shared").
"""

import sys
from pathlib import Path

import numpy as np
import records
import torch
from own_images import embedded, true_classes

from ssl_mismatch.workflows.counting import Affinity, count_classes
from ssl_mismatch.workflows.findings import verdict

TRIALS = 50


def trial(features, labels, shared, per_class, seed):
    random = np.random.default_rng(seed)
    chosen = np.concatenate([random.choice(np.flatnonzero(labels == k), per_class, replace=False) for k in range(6)])
    pool = np.setdiff1d(np.flatnonzero(np.isin(labels, [*shared, 6])), chosen)
    affinity = Affinity(features[chosen], torch.from_numpy(labels[chosen]))
    to_classes = affinity.of(features[pool], torch.from_numpy(random.permutation(len(pool))))
    estimates, intervals = count_classes(affinity.of_labeled(), affinity.labels, to_classes)
    truth, (low, high) = np.bincount(labels[pool], minlength=7), intervals.T
    words = np.array([verdict(*interval, per_class, len(pool) / 6) for interval in intervals[:6]])
    covered, there = (low <= truth) & (truth <= high), truth[:6] > 0
    return {
        "worst_error": np.abs(estimates - truth)[:6].max() / len(pool),
        "coverage_shared": covered[:6][there].mean(),
        "coverage_absent": covered[:6][~there].mean(),
        "coverage_unknown": covered[6],
        "width": (high - low)[:6][there].mean() / len(pool),
        "undecided": np.char.startswith(words, "too few").mean(),
        "wrong_verdicts": (words == np.where(there, "absent", "present")).mean(),
    }


def main(folders, name, first_seed):
    _, split = embedded(folders)
    sets = (split.labeled, split.test, split.pool)
    label_of = {name: label for label, name in enumerate(split.class_names)}
    pool_labels = np.array([label_of.get(name, 6) for name in true_classes(split.pool)])
    features = torch.cat([images.take(slice(None)) for images in sets])
    labels = np.concatenate([split.labeled.labels, split.test.labels, pool_labels])
    order = np.argsort(np.bincount(labels)[:6], kind="stable").tolist()  # the split's shared class comes last
    rows = [row for row in records.read("counts") if row["data"] != name]
    for pool, shared in {"one shared": order[-1:], "four shared": order[-4:]}.items():
        for per_class in (5, 10, 25, 100):
            trials = [trial(features, labels, shared, per_class, first_seed + seed) for seed in range(TRIALS)]
            means = {key: float(np.mean([entry[key] for entry in trials])) for key in trials[0]}
            within = float(np.mean([entry["worst_error"] <= 0.05 for entry in trials]))
            rows.append({"data": name, "pool": pool, "labels": per_class, "within_5_percent": within} | means)
            print({key: round(value, 3) if isinstance(value, float) else value for key, value in rows[-1].items()})
    records.write("counts", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 0)
