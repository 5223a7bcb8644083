"""report.html of a training run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchmetrics.functional.classification import multiclass_confusion_matrix

from ssl_mismatch.callbacks.metrics import Judged
from ssl_mismatch.data.images import NO_LABEL
from ssl_mismatch.methods.base import Method
from ssl_mismatch.reporting import figures
from ssl_mismatch.reporting.analyses import Rows, analyses, series
from ssl_mismatch.reporting.page import GALLERY_SIZE, Page, Section, skipped_section, thumbnails

CURVES = {
    "Validation": {"val/accuracy": "accuracy", "val/pool_auroc": "pool AUROC"},
    "Use of the pool": {
        "pool/share_in_use": "share in use",
        "pool/pseudo_label_accuracy": "pseudo-label accuracy",
        "pool/weight_shared": "weight, shared",
        "pool/weight_unknown": "weight, unknown",
    },
}


def run_page(model: Method, answer: list[str], rows: Rows, pool_scores: Mapping[int, NDArray[Any]]) -> Page:
    split, results = model.data.split, model.evaluation.results
    stage = "test" if "test" in results else "val"
    parts = results[stage].parts if stage in results else {}
    sections = [_curves(rows)]
    if "held_out" in parts:
        sections.append(_confusion(parts["held_out"], model, "test" if stage == "test" else "validation"))
    if "pool" in parts:
        sections.append(_pool(parts["pool"], model, stage))
    sections += analyses(model, rows, pool_scores)
    sections += skipped_section(split.skipped, split.notes)
    sections.append(_settings(model))
    return Page(f"{type(model).__name__} on {model.hparams['backbone']}", answer, sections)


def _curves(rows: Rows) -> Section:
    columns = list(rows[0]) if rows else []
    losses = {name: name.removeprefix("loss/") for name in columns if name.startswith("loss/") and name != "loss/total"}
    drawn = {}
    for title, labels in ({"Loss": losses} | CURVES).items():
        if lines := {label: series(rows, name) for name, label in labels.items() if name in columns}:
            drawn[title] = figures.curves(lines)
    return Section("Training", figures=drawn)


def _confusion(images: Judged, model: Method, name: str) -> Section:
    names, known = model.data.class_names, images.truth >= 0
    if not known.any():
        return Section("Mistakes", f"The {name} set has no image of a known class.")
    counts = multiclass_confusion_matrix(images.predicted[known], images.truth[known], len(names)).numpy()
    flagged = (images.unknown_score > model.evaluation.calibration.threshold).float()
    text = f"The threshold flags {flagged[known].mean():.1%} of the known {name} images as unknown"
    text += "." if known.all() else f", and {flagged[~known].mean():.1%} of the {int((~known).sum()):,} unknown ones."
    return Section("Mistakes", text, {f"Known {name} images": figures.confusion(counts, names)})


def _pool(judged: Judged, model: Method, stage: str) -> Section:
    names, threshold = model.data.class_names, model.evaluation.calibration.threshold
    images = (model.data.test_parts() if stage == "test" else model.data.validation_parts())["pool"]
    indices, predicted, scores, truth = (column.numpy() for column in judged)

    def count(labels: NDArray[np.int64]) -> list[float]:
        return np.bincount(np.where(labels < 0, len(names), labels), minlength=len(names) + 1).tolist()

    truth_known = NO_LABEL not in truth
    counts = count(np.where(scores > threshold, -1, predicted))
    groups = {"shared": scores[truth >= 0], "unknown": scores[truth < 0]} if truth_known else {"pool": scores}
    order = np.argsort(scores, kind="stable")
    # Each class's best in turn, or one easy class would fill the row.
    rank_in_class = np.empty(len(order), np.int64)
    for label in np.unique(predicted):
        rank_in_class[predicted[order] == label] = np.arange((predicted == label).sum())
    trusted = order[np.lexsort((rank_in_class, scores[order] > threshold))]
    galleries = {
        title: thumbnails(
            images, {indices[i]: f"{names[predicted[i]]} ({scores[i]:.2f})" for i in chosen[:GALLERY_SIZE]}
        )
        for title, chosen in (("Most trusted", trusted), ("Least trusted", order[::-1]))
    }
    sample = "" if len(images) == len(model.data.split.pool) else "a sample of "
    return Section(
        "The pool",
        f"Of {sample}{len(scores):,} pool images the model flags {counts[-1]:,} ({counts[-1] / len(scores):.0%}) as "
        "unknown. Under each picture are the best known class and the unknown score.",
        {
            "As the model sees it": figures.make_up(
                [*names, "unknown"], counts, truth=count(truth) if truth_known else None
            ),
            "Unknown scores": figures.score_histogram(groups, threshold),
        },
        galleries=galleries,
    )


def _settings(model: Method) -> Section:
    split = model.data.split
    settings = {
        "images": f"{len(split.labeled):,} labeled, {len(split.pool):,} pool, {len(split.validation):,} validation, "
        f"{len(split.test):,} test",
        "steps": f"{model.steps_done:,}",
        "backbone": model.describe_backbone(),
        "seed": model.data.seed,
        "split": split.fingerprint(),
    }
    table = [["setting", "value"], *([name, str(value)] for name, value in settings.items())]
    return Section("The run", "Figures are of the last step's averaged (EMA) weights.", table=table)
