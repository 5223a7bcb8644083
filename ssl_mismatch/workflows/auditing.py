"""What is in the pool? Answered before any training, from a frozen pretrained network."""

import secrets
from pathlib import Path
from typing import Any

from torch import nn

from ssl_mismatch.data.folder_module import FolderDataModule
from ssl_mismatch.data.split import Split
from ssl_mismatch.files import write_json
from ssl_mismatch.messages import require, say
from ssl_mismatch.networks.backbones import DEFAULT_PRETRAINED, build_backbone
from ssl_mismatch.networks.embedding import make_embedder
from ssl_mismatch.networks.network import AUTOCAST_DTYPES, Network
from ssl_mismatch.reporting.audit_page import audit_page
from ssl_mismatch.reporting.tables import check_replaceable, write_table
from ssl_mismatch.training.hardware import best_device, fastest_precision
from ssl_mismatch.training.tracking import finish_wandb, start_wandb
from ssl_mismatch.workflows.counting import COVERAGE
from ssl_mismatch.workflows.findings import Findings, examine

POOL_COLUMNS = ("path", "label", "unknown_score", "is_unknown", "group")
PROPOSAL_COLUMNS = ("path", "reason")


def audit(
    labeled: str | Path,
    unlabeled: str | Path,
    output: str | Path = "audit",
    backbone: str | nn.Module = DEFAULT_PRETRAINED,
    pretrained: bool | str = True,
    input_size: int | None = None,
    wandb: bool = True,
) -> dict[str, Any]:
    """Count the labeled classes in the pool, group its unknown images, and propose which to label next.

    Args:
        labeled: A folder of class folders, or a CSV file with the columns path and label.
        unlabeled: The pool: a folder, flat or nested.
        output: The folder for audit.json, pool.csv, label_next.csv and report.html.
        backbone: A pretrained timm model, or your own module with a pretrained_cfg.
        pretrained: True for the hub's weights, or a weights file.
        input_size: The side in pixels at which the backbone sees images. Half the side is four times as fast.
        wandb: Send the report's figures and thumbnails to W&B, where that is set up.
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
    require(len(split.pool) > 0, f"No image of the pool {unlabeled} could be read.")

    findings = examine(split)
    result = _as_json(findings, split) | {
        "backbone": backbone if isinstance(backbone, str) else type(backbone).__name__
    }
    _write_files(output, result, findings, split)
    page = audit_page(result, split, findings.unknown_score.numpy(), findings.groups, findings.proposals)
    page.write(output / "report.html")
    if wandb and (tracker := start_wandb(output, secrets.token_hex(6), {"audit": result})):
        page.send_to(tracker.experiment)
        finish_wandb(tracker)
    say("\n".join([*page.answer, f"See {output / 'report.html'}"]))
    return result


def _as_json(findings: Findings, split: Split) -> dict[str, Any]:
    names = split.class_names
    *estimates, unknown = findings.counts.estimates.round().astype(int).tolist()
    *intervals, unknown_interval = findings.counts.intervals.astype(int).tolist()
    return {
        "pool_size": len(split.pool),
        "estimated_counts": dict(zip(names, estimates, strict=True)),
        "count_intervals": dict(zip(names, intervals, strict=True)),
        "estimated_unknown": unknown,
        "unknown_interval": unknown_interval,
        "interval_coverage": COVERAGE,
        "verdicts": findings.verdicts,
        "labeled_counts": dict(zip(names, findings.labeled_counts, strict=True)),
        "unknown_threshold": findings.threshold,
        "unknown_group_sizes": [len(group) for group in findings.groups],
    }


def _write_files(output: Path, result: dict[str, Any], findings: Findings, split: Split) -> None:
    for name, contents in (("audit.json", result), ("skipped.json", split.skipped)):
        write_json(output / name, contents)
    group_of = {index: number for number, group in enumerate(findings.groups, start=1) for index in group.tolist()}
    judged = enumerate(zip(findings.best_class.tolist(), findings.unknown_score.tolist(), strict=True))
    rows = (
        (split.pool.name(index), split.class_names[label], score, index in group_of, group_of.get(index, ""))
        for index, (label, score) in judged
    )
    write_table(output / "pool.csv", POOL_COLUMNS, rows)
    proposals = ((split.pool.name(index), reason) for index, reason in findings.proposals.items())
    write_table(output / "label_next.csv", PROPOSAL_COLUMNS, proposals)


def _check_output(output: Path) -> None:
    require(not output.is_file(), f"{output} is a file. Give a folder as --output.")
    taken = (output / "report.html").exists() and not (output / "audit.json").exists()
    require(not taken, f"{output} holds another report. Choose another --output.")
    check_replaceable(output / "pool.csv", POOL_COLUMNS)
    check_replaceable(output / "label_next.csv", PROPOSAL_COLUMNS)
