import torch.nn.functional as F
from torch import Tensor


def weighted_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The mean over the whole batch, rejected images included. Targets are classes or distributions."""
    return (weights * F.cross_entropy(logits, targets, reduction="none")).mean()


def mean_of_selected(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean along the batch, and 0 if nothing is selected."""
    return weights @ values / weights.sum().clamp(min=1e-12)


def class_shares(classes: Tensor, weights: Tensor, num_classes: int) -> Tensor:
    """A weighted histogram that sums to 1."""
    return F.normalize(weights.new_zeros(num_classes).index_add(0, classes, weights), p=1, dim=0)
