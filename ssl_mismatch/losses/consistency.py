"""Distances between predictions. Each takes logits and gives a value for each image."""

import torch
import torch.nn.functional as F
from torch import Tensor


def squared_error(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Between the probabilities, as a mean over classes: the published weights assume that."""
    return (logits.softmax(1) - target_logits.detach().softmax(1)).square().mean(1)


def divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    """KL(target ‖ prediction)."""
    return F.kl_div(
        logits.log_softmax(1), target_logits.detach().log_softmax(1), reduction="none", log_target=True
    ).sum(1)


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def binary_entropy(logits: Tensor) -> Tensor:
    return entropy(torch.stack([logits, torch.zeros_like(logits)], dim=1))


def gaussian(ramp: Tensor) -> Tensor:
    """Turn a straight ramp from 0 to 1 into Laine and Aila's."""
    return torch.exp(-5 * (1 - ramp) ** 2)
