import torch.nn.functional as F
from torch import Tensor


def weighted_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The mean over the whole batch, rejected images included. Targets are classes or distributions."""
    return (weights * F.cross_entropy(logits, targets, reduction="none")).mean()
