from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector

from ssl_mismatch.devices import gather

BETAS, EPSILON = (0.9, 0.999), 1e-8


class SideAdam(nn.Module):
    """A small module that takes its own Adam steps inside the training step.

    A second optimizer would need Lightning's manual optimization, which loses clipping and accumulation.
    """

    moments: Tensor
    steps: Tensor

    def __init__(self, module: nn.Module, lr: float) -> None:
        super().__init__()
        self.module, self.lr = module.requires_grad_(False), lr
        self.register_buffer("moments", torch.zeros(2, len(parameters_to_vector(module.parameters()))))
        self.register_buffer("steps", torch.zeros(()))

    def step(self, objective: Callable[[Callable[[Tensor], Tensor]], Tensor]) -> None:
        """Lower `objective(module)`, averaged over the ranks."""
        weights = {name: weight.detach().requires_grad_() for name, weight in self.module.named_parameters()}
        loss = objective(lambda inputs: functional_call(self.module, weights, inputs))
        gradient = gather(parameters_to_vector(torch.autograd.grad(loss, list(weights.values())))[None]).mean(0)
        self.steps += 1
        mean, square = (
            moment.lerp_(value, 1 - beta) / (1 - beta**self.steps)
            for moment, value, beta in zip(self.moments, (gradient, gradient.square()), BETAS, strict=True)
        )
        changes = (self.lr * mean / (square.sqrt() + EPSILON)).split([weight.numel() for weight in weights.values()])
        for weight, change in zip(self.module.parameters(), changes, strict=True):
            weight.sub_(change.view_as(weight))
