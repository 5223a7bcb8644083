from pathlib import Path

from torch import nn

from ssl_mismatch.methods.base import Method
from ssl_mismatch.methods.lookup import find_method


def load_model(ckpt_path: str | Path, model: str | None, backbone: str | nn.Module | None) -> Method:
    """`model` and `backbone` name the user's own code, which a checkpoint alone may not import."""
    kind = find_method(model) if model else Method
    return kind.load_from_checkpoint(ckpt_path, None, **({"backbone": backbone} if backbone else {})).eval()
