"""What is in the pool? Answered before any training, from a frozen pretrained network."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.callbacks.metrics import keeping
from ssl_mismatch.data.folder_module import FolderDataModule
from ssl_mismatch.data.images import ImageSet, Indices
from ssl_mismatch.files import write_text
from ssl_mismatch.messages import require, say
from ssl_mismatch.networks.backbones import DEFAULT_PRETRAINED, build_backbone
from ssl_mismatch.networks.embedding import make_embedder
from ssl_mismatch.networks.heads import NearestLabeled
from ssl_mismatch.networks.network import AUTOCAST_DTYPES, Network
from ssl_mismatch.reporting.tables import as_path, check_replaceable, write_table
from ssl_mismatch.training.hardware import best_device, fastest_precision
from ssl_mismatch.workflows.counting import CHUNK, COVERAGE, FEWEST_LABELS, Affinity, count_classes, pool_affinities

POOL_COLUMNS = ("path", "label", "unknown_score", "is_unknown", "group")
PROPOSAL_COLUMNS = ("path", "reason")
KNOWN_SHARE = 0.95
MOST_GROUPS = 12
GROUPING_SAMPLE = 10_000
PROPOSALS_EACH = 3


def audit(
    labeled: str | Path,
    unlabeled: str | Path,
    output: str | Path = "audit",
    backbone: str | nn.Module = DEFAULT_PRETRAINED,
    pretrained: bool | str = True,
    input_size: int | None = None,
) -> dict[str, Any]:
    """Count the labeled classes in the pool, group its unknown images, and propose which to label next.

    Args:
        labeled: A folder of class folders, or a CSV file with the columns path and label.
        unlabeled: The pool: a folder, flat or nested.
        output: The folder for audit.json, pool.csv, label_next.csv and report.html.
        backbone: A pretrained timm model, or your own module with a pretrained_cfg.
        pretrained: True for the hub's weights, or a weights file.
        input_size: The side in pixels at which the backbone sees images. Half the side is four times as fast.
    """
    output = Path(output).expanduser()
    _check_output(output)
    data = FolderDataModule(labeled, unlabeled, seed=0)
    require(len(data.listings["unlabeled"]) > 0, f"The pool {unlabeled} holds no files.")
    built = build_backbone(backbone, pretrained, input_size)
    require(built.normalization is not None, f"An audit needs a pretrained backbone, and {backbone} is not one.")
    built.encoder.requires_grad_(False)
    network = Network(built, data.num_classes, finetune=False)
    data.serve(network.framing, make_embedder(network, best_device(), AUTOCAST_DTYPES.get(fastest_precision())))
    split = data.build_split()
    say(split.describe())
    pool, names = split.pool, split.class_names
    require(len(pool) > 0, f"No image of the pool {unlabeled} could be read.")

    originals = split.labeled.where(np.sort(np.unique(split.labeled.digests, return_index=True)[1]))  # copies once
    features, labels = originals.take(slice(None)), torch.from_numpy(originals.labels)
    require(all(split.counts(originals)), "Every labeled image of some class is a copy of another class's image.")
    affinity = Affinity(features, labels)
    to_classes = pool_affinities(affinity, pool)
    estimates, intervals = count_classes(affinity.of_labeled(), labels, to_classes)
    nearest = NearestLabeled(*features.shape)
    nearest.keep(features)
    scores = torch.cat([nearest(pool.take(slice(start, start + CHUNK))) for start in range(0, len(pool), CHUNK)])
    threshold = keeping(nearest.leave_one_out(), KNOWN_SHARE)
    groups = group_images(pool, (scores > threshold).nonzero().squeeze(1).numpy())

    counts = zip(names, intervals[:-1].tolist(), split.counts(originals), strict=True)
    verdicts = {name: verdict(*interval, labels, len(pool) / len(names)) for name, interval, labels in counts}
    proposals = _proposals(groups, to_classes, scores <= threshold, names, verdicts)
    result = {
        "pool_size": len(pool),
        "estimated_counts": dict(zip(names, estimates[:-1].round().astype(int).tolist(), strict=True)),
        "count_intervals": dict(zip(names, intervals[:-1].astype(int).tolist(), strict=True)),
        "estimated_unknown": round(estimates[-1]),
        "unknown_interval": intervals[-1].astype(int).tolist(),
        "interval_coverage": COVERAGE,
        "verdicts": verdicts,
        "labeled_counts": dict(zip(names, split.counts(originals), strict=True)),
        "unknown_threshold": threshold,
        "unknown_group_sizes": [len(group) for group in groups],
        "label_next": [{"path": pool.name(index), "reason": reason} for index, reason in proposals.items()],
        "backbone": backbone if isinstance(backbone, str) else type(backbone).__name__,
    }

    from ssl_mismatch.reporting.audit_page import audit_page

    group_of = {index: number for number, group in enumerate(groups, start=1) for index in group.tolist()}
    rows = (
        (as_path(pool.name(index)), names[label], score, index in group_of, group_of.get(index, ""))
        for index, (label, score) in enumerate(zip(to_classes.argmax(1).tolist(), scores.tolist(), strict=True))
    )
    write_text(output / "audit.json", json.dumps(result, indent=2, ensure_ascii=False) + "\n")
    write_table(output / "pool.csv", POOL_COLUMNS, rows)
    write_table(output / "label_next.csv", PROPOSAL_COLUMNS, (entry.values() for entry in result["label_next"]))  # type: ignore[attr-defined]
    write_text(output / "skipped.json", json.dumps(split.skipped, indent=2, ensure_ascii=False) + "\n")
    page = audit_page(result, split, scores.numpy(), groups, proposals)
    page.write(output / "report.html")
    say("\n".join([*page.answer, f"See {output / 'report.html'}"]))
    return result


def verdict(low: float, high: float, labels: int, even_share: float) -> str:
    if labels < FEWEST_LABELS:
        return "too few labels to tell"
    if low > 0:
        return "present"
    return "absent" if high <= max(even_share / 10, 10) else "too few labels to tell"


def group_images(pool: ImageSet, indices: Indices) -> list[Indices]:
    """Cluster these images by k-means. Large groups come first, and in each the most typical images."""
    if not len(indices):
        return []
    from sklearn.cluster import KMeans

    def unit(chosen: Indices) -> Tensor:
        return F.normalize(pool.take(chosen), dim=1)

    by_content = indices[np.unique(pool.digests[indices], return_index=True)[1]]
    sample = unit(by_content[:GROUPING_SAMPLE])
    count = min(MOST_GROUPS, max(1, round((len(sample) / 4) ** 0.5)))
    centers = torch.from_numpy(KMeans(count, n_init=3, random_state=0).fit(sample.numpy()).cluster_centers_)
    distances = torch.cat([torch.cdist(unit(indices[i : i + CHUNK]), centers) for i in range(0, len(indices), CHUNK)])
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
        if verdicts[name].startswith("too few"):
            candidates = (known & (labels == label)).nonzero().squeeze(1)
            for index in candidates[best[candidates].argsort(descending=True)][:PROPOSALS_EACH].tolist():
                proposals.setdefault(index, f"likely {name}, which needs more labels")
    candidates = known.nonzero().squeeze(1)
    for index in candidates[(best - second)[candidates].argsort()][: 2 * PROPOSALS_EACH].tolist():
        proposals.setdefault(index, f"between {names[labels[index]]} and {names[rivals[index]]}")
    return proposals


def _check_output(output: Path) -> None:
    require(not output.is_file(), f"{output} is a file. Give a folder as --output.")
    taken = (output / "report.html").exists() and not (output / "audit.json").exists()
    require(not taken, f"{output} holds another report. Choose another --output.")
    check_replaceable(output / "pool.csv", POOL_COLUMNS)
    check_replaceable(output / "label_next.csv", PROPOSAL_COLUMNS)
