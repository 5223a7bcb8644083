"""Guo et al., "Safe Deep Semi-Supervised Learning for Unseen-Class Unlabeled Data", ICML 2020."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from ssl_mismatch.callbacks.side_optimizer import SideAdam
from ssl_mismatch.losses.consistency import gaussian, squared_error
from ssl_mismatch.losses.pseudo_label import mean_of_selected
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import perceptron


class DS3L(Method):
    """The Π-model with a weight for each pool image, learned so that a step on the pool helps the labeled images.

    Args:
        unlabeled_weight: The weight of the pool's loss.
        ramp_up: The share of the run over which that weight rises along a Gaussian.
        inner_lr: The learning rate of the trial step.
        weight_lr: Adam's learning rate for the network that gives the weights.
    """

    pool_views = ("weak", "weak")

    def __init__(
        self,
        num_classes: int,
        unlabeled_weight: float = 10.0,
        ramp_up: float = 1.0,
        inner_lr: float = 0.001,
        weight_lr: float = 6e-5,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.unlabeled_weight, self.ramp_up, self.inner_lr = unlabeled_weight, ramp_up, inner_lr
        self.weigher = SideAdam(perceptron(num_classes, 100, 1).append(nn.Sigmoid()), weight_lr)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            target = self.network(batch.pool[0])
        self.weigher.step(lambda weigh: self.loss_after_trial_step(batch, target, weigh(target.softmax(1))))
        weights = self.weigher.module(target.softmax(1)).squeeze(1)
        self.note_pool(batch, target.argmax(1), weights)
        return self._terms(self.network(torch.cat([batch.labeled, batch.pool[1]])), batch.labels, target, weights)

    def loss_after_trial_step(self, batch: Batch, target: Tensor, weights: Tensor) -> Tensor:
        """The outer objective: the labeled loss of a copy of the network that took one step with these weights."""
        copy = {name: p.detach().requires_grad_() for name, p in self.network.named_parameters() if p.requires_grad}
        # Fused attention has no second derivative.
        with self.network.frozen_statistics(), sdpa_kernel(SDPBackend.MATH):
            logits = functional_call(self.network, copy, torch.cat([batch.labeled, batch.pool[1]]))
            inner = torch.stack(list(self._terms(logits, batch.labels, target, weights.squeeze(1)).values())).sum()
            gradients = torch.autograd.grad(inner, list(copy.values()), create_graph=True, materialize_grads=True)
            stepped = {name: p - self.inner_lr * g for (name, p), g in zip(copy.items(), gradients, strict=True)}
            return F.cross_entropy(functional_call(self.network, stepped, batch.labeled), batch.labels)

    def _terms(self, logits: Tensor, labels: Tensor, target: Tensor, weights: Tensor) -> dict[str, Tensor]:
        labeled, pool = logits.split([len(labels), len(target)])
        weight = self.unlabeled_weight * gaussian(self.ramp(self.ramp_up))
        return {
            "supervised": F.cross_entropy(labeled, labels),
            "consistency": weight * mean_of_selected(squared_error(pool, target), weights),
        }
