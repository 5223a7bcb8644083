"""Classify files from a checkpoint alone."""

from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from ssl_mismatch.data.cache import decode_chunks, progress_bar
from ssl_mismatch.data.decoding import UnreadableImage
from ssl_mismatch.data.folders import list_unlabeled
from ssl_mismatch.data.split import describe_skipped
from ssl_mismatch.messages import listed, require, say
from ssl_mismatch.reporting.tables import check_replaceable, write_table
from ssl_mismatch.training.hardware import best_device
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
    precision: Literal["32-true", "bf16-mixed"] = "32-true",
    model: str | None = None,
    backbone: str | nn.Module | None = None,
) -> list[Answer]:
    """Give each image its best class, and say whether it is of no known class.

    Args:
        ckpt_path: A run's checkpoints/last.ckpt.
        images: An image, or a folder that is searched to any depth.
        output: The CSV file to write.
        precision: float32 gives the exported model's answers. bf16 is faster where the hardware has it.
        model: The class path of your own method, if the checkpoint is of one.
        backbone: Your own backbone, if the checkpoint uses one.
    """
    if output is not None:
        check_replaceable(Path(output), Answer._fields)
    paths = [file.path for file in list_unlabeled(Path(images).expanduser()).files]
    require(bool(paths), f"{images} holds no files.")
    method = load_model(ckpt_path, model, backbone).to(best_device())
    assert method.info is not None
    calibration, remaining = method.evaluation.calibration, iter(paths)
    answers: list[Answer] = []
    skipped: dict[str, str] = {}
    dtype = torch.bfloat16 if precision == "bf16-mixed" else None
    with (
        torch.inference_mode(),
        method.ema.network.encoder_precision(dtype),
        progress_bar("Predicting", len(paths)) as bar,
    ):
        for chunk in decode_chunks(paths, method.info.framing):
            decoded = {str(path): image for image, path in zip(chunk, remaining, strict=False)}
            skipped |= {path: str(image) for path, image in decoded.items() if isinstance(image, UnreadableImage)}
            readable = {path: image for path, image in decoded.items() if isinstance(image, np.ndarray)}
            if readable:
                logits, scores = method.predict(torch.from_numpy(np.stack(list(readable.values()))).to(method.device))
                confidences, labels = logits.softmax(1).max(1)
                columns = zip(readable, labels.tolist(), confidences.tolist(), scores.tolist(), strict=True)
                answers += [
                    Answer(path, method.info.class_names[label], confidence, score, score > calibration.threshold)
                    for path, label, confidence, score in columns
                ]
            bar.update(len(chunk))
    require(bool(answers), "\n".join([f"No image of {images} could be read.", *describe_skipped(skipped)]))
    if output is not None:
        write_table(Path(output), Answer._fields, (answer._replace(path=_as_path(answer.path)) for answer in answers))
    say("\n".join([*describe_skipped(skipped), _in_words(answers), calibration.describe()]))
    return answers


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
