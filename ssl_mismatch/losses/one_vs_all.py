"""OpenMatch's losses. Each takes log-probabilities, (N, 2, classes): outside a class, then inside it."""

import torch
from torch import Tensor


def one_vs_all_loss(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """Inside the true class, and outside the hardest other one."""
    outside, inside = log_probabilities.unbind(1)
    hardest = outside.scatter(1, labels[:, None], torch.inf).amin(1)
    return -(inside.gather(1, labels[:, None]).squeeze(1) + hardest).mean()


def one_vs_all_entropy(log_probabilities: Tensor) -> Tensor:
    """The mean over images and classes, as in the authors' code."""
    return -(log_probabilities.exp() * log_probabilities).sum(1).mean()


def soft_consistency_loss(first: Tensor, second: Tensor) -> Tensor:
    return (first.exp() - second.exp()).square().sum((1, 2)).mean()


def outside_predicted_class(log_probabilities: Tensor, logits: Tensor) -> Tensor:
    """The unknown score: for each image, the probability of being outside the classifier's choice."""
    return log_probabilities[:, 0].exp().gather(1, logits.argmax(1, keepdim=True)).squeeze(1)
