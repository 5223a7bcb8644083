"""From predictions and the truth to figures. A figure without meaning is NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, multiclass_stat_scores

from ssl_mismatch.data.images import NO_LABEL, UNKNOWN_SEEN, UNKNOWN_UNSEEN


class Judged(NamedTuple):
    """One entry for each image."""

    indices: Tensor
    predicted: Tensor
    unknown_score: Tensor
    truth: Tensor


@dataclass(frozen=True)
class Calibration:
    """An image is called unknown when its score is above the threshold."""

    threshold: float = math.inf
    known_share: float = 0.95  # of known images that it is meant to keep
    source: Literal["validation", "cross-fitting", "uncalibrated"] = "uncalibrated"
    images: int = 0

    def describe(self) -> str:
        if math.isinf(self.threshold):
            return "The run was stopped before it set an unknown threshold, so no image is flagged. Resume it."
        if self.source == "uncalibrated":
            return (
                "The unknown threshold is uncalibrated: it was not checked on images that training had not "
                "seen, and may flag too many or too few. Train with validation images to calibrate it."
            )
        how = "validation images" if self.source == "validation" else "labeled images, each against the others"
        share = min(self.known_share, self.images / (self.images + 1))
        return f"The unknown threshold keeps about {share:.0%} of known images (set on {self.images:,} {how})."


def keeping(known_scores: Tensor, share: float) -> float:
    """The score under which a new known image falls with this probability (the conformal quantile)."""
    rank = min(len(known_scores), math.ceil((len(known_scores) + 1) * share))
    return known_scores.sort().values[rank - 1].item()


def auroc(known_scores: Tensor, unknown_scores: Tensor) -> float:
    if not (len(known_scores) and len(unknown_scores)):
        return math.nan
    # Ranks, because torchmetrics squeezes other scores through a sigmoid, where large ones tie.
    ranks = torch.cat([known_scores, unknown_scores]).unique(return_inverse=True)[1].double()
    is_unknown = torch.arange(len(ranks)) >= len(known_scores)
    return binary_auroc(ranks / len(ranks), is_unknown.long()).item()


def recalls(predicted: Tensor, truth: Tensor, num_classes: int) -> Tensor:
    if not len(truth):
        return torch.full((num_classes,), math.nan)
    counts = multiclass_stat_scores(predicted, truth, num_classes, average=None)
    return counts[:, 0] / counts[:, 4]


def held_out_metrics(images: Judged, class_names: Sequence[str], threshold: float) -> dict[str, float]:
    _, predicted, scores, truth = images
    known, unknown_class = truth >= 0, len(class_names)
    metrics = {
        "accuracy": (predicted == truth)[known].double().mean().item(),
        "auroc_seen": auroc(scores[known], scores[truth == UNKNOWN_SEEN]),
        "auroc_unseen": auroc(scores[known], scores[truth == UNKNOWN_UNSEEN]),
        "open_set_accuracy": math.nan,
    }
    if not known.all() and math.isfinite(threshold):
        open_set = (
            predicted.masked_fill(scores > threshold, unknown_class),
            truth.masked_fill(~known, unknown_class),
        )
        metrics["open_set_accuracy"] = recalls(*open_set, unknown_class + 1).nanmean().item()
    by_class = recalls(predicted[known], truth[known], len(class_names)).tolist()
    return metrics | {f"recall/{name}": recall for name, recall in zip(class_names, by_class, strict=True)}


def pool_metrics(images: Judged) -> dict[str, float]:
    _, predicted, scores, truth = images
    if (truth == NO_LABEL).all():
        return {}
    shared, unknown = truth >= 0, truth == UNKNOWN_SEEN
    return {
        "pool_auroc": auroc(scores[shared], scores[unknown]),
        "pool_accuracy": (predicted == truth)[shared].double().mean().item(),
        "pool_score_shared": scores[shared].mean().item(),
        "pool_score_unknown": scores[unknown].mean().item(),
    }
