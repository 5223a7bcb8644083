"""CCPL's losses. `logits` here are embedding . prototype / temperature, so m = exp(logits)."""

import torch
from torch import Tensor


def logsumexp_of_others(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.float().scatter(1, classes[:, None], -torch.inf).logsumexp(1)


def supervised_prototype_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 1. The true class is not in the denominator."""
    return (logsumexp_of_others(logits, labels) - logits.gather(1, labels[:, None]).squeeze(1)).mean()


def contrastive_separation_loss(weak: Tensor, strong: Tensor, weak_logits: Tensor, temperature: float) -> Tensor:
    """Eq. 3: towards the image's other view, and away from all prototypes but the nearest."""
    positive = (weak * strong).sum(1) / temperature
    return (logsumexp_of_others(weak_logits, weak_logits.argmax(1)) - positive).mean()


def private_suppression_loss(classifier_logits: Tensor, similarity_ratio: Tensor) -> Tensor:
    """Eq. 5 and 6. log(1 - c) comes from the logits, since c itself rounds to 1."""
    predicted = classifier_logits.argmax(1)
    log_rest = logsumexp_of_others(classifier_logits, predicted) - classifier_logits.float().logsumexp(1)
    return -(similarity_ratio[predicted] * log_rest).mean()
