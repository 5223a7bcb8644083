"""Classify files from a checkpoint alone."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ssl_mismatch.data.cache import Embedder, decode_chunks
from ssl_mismatch.data.decoding import Framing
from ssl_mismatch.data.folders import list_unlabeled
from ssl_mismatch.data.images import NO_LABEL, FileListing
from ssl_mismatch.data.split import describe_skipped
from ssl_mismatch.messages import listed, require, say
from ssl_mismatch.networks.embedding import make_embedder
from ssl_mismatch.networks.network import AUTOCAST_DTYPES
from ssl_mismatch.reporting.tables import check_replaceable, write_table
from ssl_mismatch.training.hardware import best_device, fastest_precision
from ssl_mismatch.workflows.loading import load_model


class Answer(NamedTuple):
    path: str
    label: str  # the best known class, even for an unknown image
    confidence: float
    unknown_score: float
    is_unknown: bool


def predict(
    ckpt_path: str | Path,
    images: str | Path,
    output: str | Path | None = None,
    precision: Literal["auto", "32-true", "bf16-mixed"] = "auto",
    cache: bool = True,
    model: str | None = None,
    backbone: str | nn.Module | None = None,
) -> list[Answer]:
    """Give each image its best class, and say whether it is of no known class.

    Args:
        ckpt_path: A run's checkpoints/last.ckpt.
        images: An image, or a folder that is searched to any depth.
        output: The CSV file to write. For a folder, the command picks a free name by default.
        precision: With 'auto', a pretrained backbone uses bf16 where the hardware has it. The export uses 32-true.
        cache: Share a frozen backbone's embeddings with fit and audit.
        model: The class path of your own method, if the checkpoint is of one.
        backbone: Your own backbone, if the checkpoint uses one.
    """
    if output is not None:
        check_replaceable(Path(output), Answer._fields)
    listing = list_unlabeled(Path(images).expanduser())
    require(len(listing) > 0, f"{images} holds no files.")
    method = load_model(ckpt_path, model, backbone).to(best_device())
    assert method.info is not None
    network, calibration = method.ema.network, method.evaluation.calibration
    dtype = AUTOCAST_DTYPES.get(fastest_precision() if precision == "auto" and network.pretrained else precision)
    skipped: dict[str, str] = {}
    if cache and network.cacheable:
        batches = _embedded(listing, method.info.framing, make_embedder(network, method.device, dtype), skipped)
    else:
        batches = _decoded(listing, method.info.framing, skipped)

    answers: list[Answer] = []
    for paths, batch in batches:
        with torch.inference_mode(), network.encoder_precision(dtype):
            logits, scores = method.predict(batch.to(method.device))
        confidences, labels = logits.softmax(1).max(1)
        rows = zip(paths, labels.tolist(), confidences.tolist(), scores.tolist(), strict=True)
        answers += [
            Answer(path, method.info.class_names[label], confidence, score, score > calibration.threshold)
            for path, label, confidence, score in rows
        ]
    require(bool(answers), "\n".join([f"No image of {images} could be read.", *describe_skipped(skipped)]))
    lines = [*describe_skipped(skipped), _in_words(answers), calibration.describe()]
    if output is not None:
        write_table(Path(output), Answer._fields, (answer._replace(path=_as_path(answer.path)) for answer in answers))
        lines.append(f"Wrote {output}")
    say("\n".join(lines))
    return answers


def _decoded(listing: FileListing, framing: Framing, skipped: dict[str, str]) -> Iterator[tuple[list[str], Tensor]]:
    paths = [file.path for file in listing.files]
    for images, failures in decode_chunks(paths, framing, "Predicting"):
        skipped |= {str(paths[position]): reason for position, reason in failures.items()}
        if images:
            yield [str(paths[position]) for position in images], torch.from_numpy(np.stack(list(images.values())))


def _embedded(
    listing: FileListing, framing: Framing, embedder: Embedder, skipped: dict[str, str]
) -> Iterator[tuple[list[str], Tensor]]:
    images = listing.load(np.arange(len(listing)), np.full(len(listing), NO_LABEL), framing, embedder)
    skipped |= images.skipped
    for part in images.chunks():
        yield [part.name(index) for index in range(len(part))], part.take(slice(None))


def _in_words(answers: list[Answer]) -> str:
    if len(answers) == 1:
        path, label, confidence, _, is_unknown = answers[0]
        verdict = f"unknown (its best known class is '{label}')" if is_unknown else f"'{label}' ({confidence:.0%})"
        return f"{path} is {verdict}."
    known = Counter(answer.label for answer in answers if not answer.is_unknown)
    counts = [f"{len(answers) - known.total():,} unknown", *(f"{n:,} '{label}'" for label, n in known.most_common())]
    return f"{len(answers):,} images: {listed(counts)}."


def _as_path(path: str) -> str:
    """A path that starts like a formula is kept from a spreadsheet in a way that leaves it a valid path."""
    return f"./{path}" if path[0] in "=+-@\t\r " else path
