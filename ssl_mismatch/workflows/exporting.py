"""One ONNX file that gives the answers of `predict`."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from ssl_mismatch.augment.operations import grayscale
from ssl_mismatch.files import replacing
from ssl_mismatch.messages import InputError, require, say
from ssl_mismatch.methods.base import Method
from ssl_mismatch.workflows.loading import load_model


class Deployed(nn.Module):
    """Takes uint8 RGB images as Pillow gives them, (N, size, size, 3). The normalization is inside."""

    def __init__(self, method: Method, gray: bool) -> None:
        super().__init__()
        self.method, self.gray = method, gray

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = images.float().permute(0, 3, 1, 2)
        logits, score = self.method.predict(grayscale(pixels) if self.gray else pixels)
        return logits.argmax(1), logits.softmax(1), score, score > self.method.evaluation.calibration.threshold


def export(
    ckpt_path: str | Path,
    output: str | Path = "model.onnx",
    model: str | None = None,
    backbone: str | nn.Module | None = None,
) -> None:
    """Write one ONNX file with the normalization, the class names and the unknown threshold.

    Args:
        ckpt_path: A run's checkpoints/last.ckpt.
        output: The file to write.
        model: The class path of your own method, if the checkpoint is of one.
        backbone: Your own backbone, if the checkpoint uses one.
    """
    output = Path(output)
    require(output.suffix.lower() == ".onnx", f"The output's name must end in .onnx, and {output} does not.")
    method = load_model(ckpt_path, model, backbone)
    assert method.info is not None
    framing, calibration = method.info.framing, method.evaluation.calibration
    method.ema.network.memory_format = torch.contiguous_format  # ONNX has no other
    method.to(memory_format=torch.contiguous_format)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # within PyTorch
            program = torch.onnx.export(
                Deployed(method, gray=framing.channels == 1).eval(),
                (torch.zeros(2, framing.size, framing.size, 3, dtype=torch.uint8),),
                input_names=["images"],
                output_names=["label", "probabilities", "unknown_score", "is_unknown"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"This backbone cannot be exported to ONNX: {str(error.__cause__ or error)[:300]}") from error
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    metadata = {
        "class_names": method.info.class_names,
        "unknown_threshold": calibration.threshold,
        "calibration": calibration.describe(),
        "framing": asdict(framing),
    }
    program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    with replacing(output) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
    say(f"Wrote {output}. It takes uint8 RGB images of shape (N, {framing.size}, {framing.size}, 3).")
    say(calibration.describe())
