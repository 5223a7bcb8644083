"""The papers' analyses of one run: scores early and late, CCPL's t, thresholds over time, and t-SNE."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ssl_mismatch.data.images import UNKNOWN_SEEN
from ssl_mismatch.methods.base import Method
from ssl_mismatch.reporting import figures
from ssl_mismatch.reporting.page import Section

TSNE_IMAGES = 500

Rows = list[dict[str, str]]  # of metrics.csv


def series(rows: Rows, name: str) -> figures.Curve:
    logged = [row for row in rows if row.get(name)]
    return [float(row["step"]) for row in logged], [float(row[name]) for row in logged]


def late_similarity_ratios(rows: Rows) -> dict[str, float]:
    """CCPL's t for each class, as the mean over the last tenth of the logged steps."""
    names = [name for name in (rows[0] if rows else ()) if name.startswith("similarity_ratio/")]
    curves = {name.partition("/")[2]: series(rows, name)[1] for name in names}
    return {name: float(np.mean(values[-max(1, len(values) // 10) :])) for name, values in curves.items()}


def analyses(model: Method, rows: Rows, pool_scores: Mapping[int, NDArray[Any]]) -> list[Section]:
    """`pool_scores` holds the unknown scores of the validation's pool sample, by step."""
    drawn = dict(_densities(model, pool_scores))
    if ratios := late_similarity_ratios(rows):
        pool = model.data.split.counts(model.data.split.pool)
        private = (
            [name for name, count in zip(model.data.class_names, pool, strict=True) if not count] if any(pool) else []
        )
        drawn["Similarity ratio t by class"] = figures.by_class(ratios, "t", private)
    names = [name for name in (rows[0] if rows else ()) if name.partition("/")[0] == "threshold"]
    thresholds = {name.partition("/")[2] or name: series(rows, name) for name in names[: figures.MOST_LINES]}
    if any(len(set(values)) > 1 for _, values in thresholds.values()):
        drawn["Thresholds"] = figures.curves(thresholds)
    drawn |= _tsne(model)
    return [Section("Inside the method", figures=drawn)] if drawn else []


def _densities(model: Method, pool_scores: Mapping[int, NDArray[Any]]) -> Iterator[tuple[str, figures.Figure]]:
    truth = model.data.validation_parts()["pool"].labels
    shared, unknown = truth >= 0, truth == UNKNOWN_SEEN
    if pool_scores and shared.any() and unknown.any():
        late = max(pool_scores)
        early = min(pool_scores, key=lambda step: abs(step - late / 3))
        is_ccpl = "prototypes" in model.network.heads
        for step in dict.fromkeys([early, late]):
            scores, name = (1 - pool_scores[step], "weight w") if is_ccpl else (pool_scores[step], "unknown score")
            groups = {"shared": scores[shared], "unknown": scores[unknown]}
            yield f"The {name} at step {step:,}", figures.score_histogram(groups, name=name, density=True)


def _tsne(model: Method) -> dict[str, figures.Figure]:
    split, names = model.data.split, model.data.class_names
    images = split.test if len(split.test) else split.validation
    if len(images) < 10:
        return {}
    from sklearn.manifold import TSNE

    images = images.where(np.random.default_rng(0).permutation(len(images))[:TSNE_IMAGES])
    with torch.no_grad():
        parts = [model.ema.network.embed(part.take(slice(None)).to(model.device)).cpu() for part in images.chunks(50)]
    features = torch.cat(parts).numpy()
    if not (np.isfinite(features).all() and np.ptp(features, axis=0).any()):
        return {}
    points = TSNE(perplexity=min(30, len(images) / 4), max_iter=400, init="random", random_state=0).fit_transform(
        features
    )
    return {f"t-SNE of {len(images)} held-out images' features": figures.scatter(points, images.labels, names)}
